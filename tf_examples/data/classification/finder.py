"""Finds the image that a table's cell names: by its path, by its name with or without a suffix, or by its number."""

from __future__ import annotations

import os
import re
import unicodedata
from pathlib import Path

from tf_examples.data.classification import layout
from tf_examples.data.image_files import image_files, is_image_name

# A spreadsheet may have dropped the zeros before a number, or added some after it.
_NUMBER = re.compile(r"0*(\d+)(?:[.,]0+)?")


class ImageFinder:
    """The images at any depth below one folder.

    Attributes:
        root: The folder.
        files: The images.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.files = image_files(root)
        self._by_stem: dict[str, list[Path]] = {}
        self._by_number: dict[str, list[Path]] = {}
        self._splits: dict[Path, str | None] = {}
        # Where very many folders use the same names, this finds a file by its folder and name at once.
        self._by_folder_and_stem: dict[tuple[str, str], list[Path]] = {}
        for file in self.files:
            stem = _key(file.stem)
            self._by_stem.setdefault(stem, []).append(file)
            self._by_folder_and_stem.setdefault((_key(file.parent.name), stem), []).append(file)
            number = _NUMBER.fullmatch(stem)
            if number:
                self._by_number.setdefault(number[1], []).append(file)

    def find(self, cell: str, table_folder: Path) -> list[Path]:
        """Return the images that `cell` may mean. A path from another machine counts by as much of its end as fits."""
        *folders, name = _key(cell).replace("\\", "/").split("/")
        has_suffix = is_image_name(name)
        stem = name.rpartition(".")[0] if has_suffix else name
        number = _NUMBER.fullmatch(stem)
        in_named_folder = self._by_folder_and_stem.get((folders[-1], stem)) if folders else None
        if has_suffix and (folders or table_folder.is_relative_to(self.root)):
            stated = table_folder / cell
            if os.path.isfile(stated):  # noqa: PTH113 (it takes any text for a path)
                return [Path(os.path.normpath(stated))]
        found = in_named_folder or self._by_stem.get(stem) or (self._by_number.get(number[1]) if number else None) or []
        if len(found) > 1:
            fits = [_folders_in_common(file, folders) for file in found]
            best_fit = max(fits)
            found = [file for file, fit in zip(found, fits, strict=True) if fit == best_fit]
            found = [file for file in found if _key(file.name) == name] or found
            found = [file for file in found if cell.endswith((file.name, file.stem))] or found
        return found

    def split_of(self, file: Path) -> str | None:
        """Return the split that the outermost of an image's folders below the root names, if any does."""
        folder = file.parent
        if folder not in self._splits:
            parts = folder.relative_to(self.root).parts if folder.is_relative_to(self.root) else ()
            self._splits[folder] = next(filter(None, map(layout.split_named, parts)), None)
        return self._splits[folder]


def _key(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


def _folders_in_common(file: Path, folders: list[str]) -> int:
    count = 0
    for actual, stated in zip(reversed(file.parts[:-1]), reversed(folders), strict=False):
        if _key(actual) != stated:
            break
        count += 1
    return count
