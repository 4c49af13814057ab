"""A list file for each split: lines of an image and its mask, or the CSV tables of the DAGM defect data."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tf_examples.data.delimited import column_key, open_delimited
from tf_examples.data.image_files import is_image_name
from tf_examples.data.readers import Reader
from tf_examples.data.splits import entries, split_word
from tf_examples.errors import UsageError
from tf_examples.files import read_text
from tf_examples.tasks.segmentation.file_names import is_volume_name
from tf_examples.tasks.segmentation.readers.layouts import Layout, Pair, files_at

_LIST_SUFFIXES = (".txt", ".csv", ".lst")
_DAGM_IMAGE_COLUMN = "image_filepath"
_DAGM_MASK_COLUMN = "lbl_image_filepath"
# How far into a file its header, and its first pair, are looked for.
_HEADER_CHARACTERS = 1000
_SAMPLE_ROWS = 10
# Paths may hold spaces, so a line is parted only after the last four characters of an image's or a volume's name.
_SEPARATOR = re.compile(r"(?i)(?<=\.png|\.jpg|\.bmp|\.tif|jpeg|tiff|\.nii|i\.gz)\"?[\s,;]+")


@dataclass(frozen=True)
class _Row:
    line_number: int
    image: str
    # Empty if the line names no mask.
    mask: str


@dataclass(frozen=True)
class _ListFile:
    path: Path
    rows: list[_Row]
    # Where the paths may start from.
    roots: list[Path]
    # DAGM gives no mask for an image without a defect.
    is_dagm: bool = False

    def lists_pairs(self) -> bool:
        """False for a list of anything else, such as the names of the classes."""
        sample = self.rows[:_SAMPLE_ROWS]
        return any(_names_data(row.image) and (self.is_dagm or _names_data(row.mask)) for row in sample)

    def pairs(self) -> list[Pair]:
        pairs = []
        for row in self.rows:
            line = f"{self.path}, line {row.line_number}"
            if not row.image or not (row.mask or self.is_dagm):
                raise UsageError(f"{line}: expected an image and its mask")
            image = _find_file(row.image, self.roots, line)
            mask = _find_file(row.mask, self.roots, line) if row.mask else None
            pairs.append(Pair((image,), mask))
        return pairs


def has_lists(path: Path) -> bool:
    """Return whether `path` is a list of pairs, or a folder with one that is named after a split."""
    return any(_parse(file).lists_pairs() for _, file in _candidates(path))


def read_lists(path: Path) -> Layout:
    """List the pairs of each split."""
    splits: dict[str, list[Pair]] = {}
    for split, file in _candidates(path):
        if split in splits:
            raise UsageError(f"{path} has two lists for {split}, one of them {file.name}; choose with --train_data")
        list_file = _parse(file)
        if list_file.lists_pairs():
            splits[split] = list_file.pairs()
    return Layout(splits, homes=[path if path.is_dir() else path.parent])


def _candidates(path: Path) -> list[tuple[str, Path]]:
    """Each file that may be a list, after the name of its split."""
    candidates = []
    for file in files_at(path):
        split = split_word(file.name)
        if file.suffix.lower() in _LIST_SUFFIXES and (split or file == path):
            candidates.append((split or "train", file))
    return candidates


def _parse(path: Path) -> _ListFile:
    if path.suffix.lower() == ".csv":
        return _parse_table(path)
    text = read_text(path)
    if _DAGM_IMAGE_COLUMN in text[:_HEADER_CHARACTERS].lower():
        return _parse_table(path)
    rows = []
    for line_number, line in enumerate(text.split("\n"), 1):
        if line.strip() and not line.startswith("#"):
            cells = [cell.strip('" ,;') for cell in _SEPARATOR.split(line.strip()) if cell]
            rows.append(_row(line_number, cells))
    return _ListFile(path, rows, roots=[path.parent])


def _parse_table(path: Path) -> _ListFile:
    table = open_delimited(path, [_DAGM_IMAGE_COLUMN, "image", "mask"])
    rows = [_row(line_number, cells) for line_number, cells in table.rows()]
    # DAGM's train_list.csv names files in Train/ and Train/Label/.
    split_folders = [entry for entry in entries(path.parent) if entry.name.lower() == split_word(path.name)]
    label_folders = [folder / "Label" for folder in split_folders]
    is_dagm = _DAGM_MASK_COLUMN in map(column_key, table.header or ())
    return _ListFile(path, rows, [*split_folders, *label_folders, path.parent], is_dagm)


def _row(line_number: int, cells: Sequence[str]) -> _Row:
    return _Row(line_number, image=cells[0], mask=cells[1] if len(cells) > 1 else "")


def _names_data(text: str) -> bool:
    name = Path(text).name
    return is_image_name(name) or is_volume_name(name)


def _find_file(text: str, roots: Sequence[Path], line: str) -> Path:
    """Lists often keep the paths of the machine they were made on, so leading folders are dropped until one fits."""
    parts = Path(text.replace("\\", "/")).parts
    for start in range(len(parts)):
        for root in roots:
            candidate = root.joinpath(*parts[start:])
            # Unlike `Path.is_file`, this does not raise where another machine's folder may not be entered here.
            if os.path.isfile(candidate):  # noqa: PTH113
                return candidate
    raise UsageError(f"{line}: {text} is missing")


READER = Reader(recognizes=has_lists, read=read_lists)
