"""Works out which image goes with which mask, and in which split."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tf_examples.data import tfrecords
from tf_examples.data.delimited import column_key, open_delimited
from tf_examples.data.image_files import image_files, is_image_name
from tf_examples.data.splits import entries, is_clutter, split_word
from tf_examples.errors import UsageError, listing
from tf_examples.files import read_text
from tf_examples.tasks.segmentation.readers.formats import count_pages, is_volume_name

_MASK_WORDS = r"annotations?|annot|labels?|masks?|segmentations?(?:class)?|(?<![a-z])(?:seg|gt)(?![a-z])"
_IMAGE_WORDS = r"(?:jpeg)?images?|(?<![a-z])imgs?(?![a-z])|volume"
_MODALITIES = ("t1", "t1ce", "t2", "flair")
_CAMVID_VOID = 11


@dataclass(frozen=True)
class Pair:
    # Several for a volume with a file for each modality.
    images: tuple[Path, ...]
    # None where it is all background.
    mask: Path | None
    # Of a TIFF file, or a record's offset.
    page: int | None = None
    is_record: bool = False

    def __str__(self) -> str:
        return f"{self.mask or self.images[0]}" + (
            "" if self.page is None or self.is_record else f", page {self.page + 1}"
        )


@dataclass
class Layout:
    splits: dict[str, list[Pair]] = field(default_factory=dict)
    # What the data set says of its mask values.
    names: dict[int, str] = field(default_factory=dict)
    void: int | None = None


def find_layout(path: Path) -> Layout:
    """`path` is a folder, a list file, a TFRecord file or a Decathlon's dataset.json."""
    inside = entries(path) if path.is_dir() else [path]
    layout = Layout(
        void=_CAMVID_VOID
        if any(entry.name == "trainannot" for entry in entries(inside[0].parent if inside else path))
        else None
    )
    files = [entry for entry in inside if entry.is_file()]
    if described := [file for file in files if file.name.lower() == "dataset.json"]:
        return _decathlon(described[0])
    if records := [file for file in files if tfrecords.is_tfrecord(file)]:
        return Layout({"train": [Pair((file,), None, at, True) for file in records for at, _ in tfrecords.scan(file)]})
    for file in files:
        if file.suffix.lower() in (".txt", ".csv", ".lst") and (
            word := split_word(file.name) or (file == path and "train")
        ):
            if word in layout.splits:
                raise UsageError(f"{path} has two lists for {word}, one of them {file.name}; choose with --train_data")
            layout.splits |= {word: pairs} if (pairs := list(_listed(file))) else {}
    if not layout.splits and path.is_dir():
        layout.splits = _paired_by_name(path)
    if not layout.splits:
        raise UsageError(f"no images with masks were found in {path}")
    return layout


def _decathlon(path: Path) -> Layout:
    try:
        described = json.loads(read_text(path))
        pairs = [Pair((path.parent / case["image"],), path.parent / case["label"]) for case in described["training"]]
        return Layout({"train": pairs}, {int(value): str(name) for value, name in described["labels"].items()})
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise UsageError(f"{path} should list `labels`, and `training` images with labels: {error!r}") from error


def _listed(path: Path) -> Iterator[Pair]:
    """DAGM's tables, or lines of an image and its mask. A list of anything else gives nothing."""
    if path.suffix.lower() == ".csv" or "image_filepath" in read_text(path)[:1000].lower():
        table = open_delimited(path, ["image_filepath", "image", "mask"])
        is_dagm = "lbl_image_filepath" in map(column_key, table.header or ())
        folders = [entry for entry in entries(path.parent) if entry.name.lower() == split_word(path.name)]
        rows = [(line, [*cells, ""][:2]) for line, cells in table.rows()]
    else:
        is_dagm, folders, lines = False, [], enumerate(read_text(path).split("\n"), 1)
        split = r"(?i)(?<=\.png|\.jpg|\.bmp|\.tif|jpeg|tiff|\.nii|i\.gz)\"?[\s,;]+"
        rows = [
            (n, [cell.strip('" ,;') for cell in re.split(split, line.strip()) if cell])
            for n, line in lines
            if line.strip() and line[0] != "#"
        ]
    if not any(len(cells) > 1 and _is_data(cells[0]) and (is_dagm or _is_data(cells[1])) for _, cells in rows[:10]):
        return
    roots = [*folders, *(folder / "Label" for folder in folders), path.parent]
    for line, cells in rows:
        if len(cells) < 2 or not (cells[1] or is_dagm):
            raise UsageError(f"{path}, line {line}: expected an image and its mask")
        image, mask = (_resolved(cell, roots, f"{path}, line {line}") if cell else None for cell in cells[:2])
        assert image
        yield Pair((image,), mask)


def _is_data(name: str) -> bool:
    return is_image_name(Path(name).name) or is_volume_name(Path(name).name)


def _resolved(text: str, roots: Sequence[Path], where: str) -> Path:
    """Lists often keep the paths of the machine they were made on, so leading folders are dropped until one fits."""
    parts = Path(text.replace("\\", "/")).parts
    for start in range(len(parts)):
        for root in roots:
            if os.path.isfile(candidate := root.joinpath(*parts[start:])):  # noqa: PTH113
                return candidate
    raise UsageError(f"{where}: {text} is missing")


def volume_files(folder: Path) -> list[Path]:
    return sorted(
        p for p in folder.rglob("*") if is_volume_name(p.name) and not any(map(is_clutter, p.relative_to(folder).parts))
    )


def stem_of(path: Path) -> str:
    return Path(re.sub(r"(?i)\.gz$", "", path.name)).stem


def by_modality(paths: Sequence[Path]) -> dict[Path, tuple[Path, ...]]:
    """BraTS has four files for a case. Each case under a name without the modality."""
    cases: dict[Path, dict[str, Path]] = {}
    for path in paths:
        case, _, ending = stem_of(path).rpartition("_")
        is_part = ending.lower() in _MODALITIES and is_volume_name(path.name)
        cases.setdefault(path.with_name(f"{case}.nii") if is_part else path, {})[ending.lower() if is_part else ""] = (
            path
        )
    return {name: tuple(files[key] for key in ("", *_MODALITIES) if key in files) for name, files in cases.items()}


def is_mask_name(name: str) -> bool:
    return bool(re.search(_MASK_WORDS, name.lower()))


def _paired_by_name(root: Path) -> dict[str, list[Pair]]:
    """An image and its mask have the same path once words such as `images` and `labels` are left out."""
    groups: dict[str, dict[str, list[tuple[bool, tuple[Path, ...]]]]] = {}
    for name, files in by_modality(volume_files(root) or image_files(root)).items():
        relative = "/".join([*name.relative_to(root).parent.parts, stem_of(name)]).lower()
        key = re.sub(r"[\W_]+", " ", re.sub(f"{_MASK_WORDS}|{_IMAGE_WORDS}", " ", relative)).strip()
        groups.setdefault(split_word(key) or "train", {}).setdefault(key, []).append((is_mask_name(relative), files))
    splits: dict[str, list[Pair]] = {}
    problems = []
    for split, cases in groups.items():
        pairs, unpaired = [], []
        for key in sorted(cases, key=lambda key: re.sub(r"\d+", lambda number: number[0].zfill(12), key)):
            # Beside its picture, a mask is the file without compression losses.
            found = sorted(cases[key], key=lambda item: (item[0], item[1][0].suffix.lower() in (".png", ".bmp")))
            if len(found) != 2 or found[0][0]:
                lacks = "image" if found[0][0] else "mask"
                unpaired.append(
                    f"{found[0][1][0]} has " + (f"no {lacks}" if len(found) < 3 else "several possible masks")
                )
                continue
            images, (mask, *_) = found[0][1], found[1][1]
            if (pages := count_pages(images[0])) != count_pages(mask):
                problems.append(f"{mask} has {count_pages(mask)} pages, and its image {pages}")
            pairs += [Pair(images, mask, page if pages > 1 else None) for page in range(pages)]
        # A test split without any masks is for prediction.
        problems += unpaired if pairs or not split.startswith("test") else []
        splits |= {split: pairs} if pairs else {}
    if problems:
        raise UsageError(f"{len(problems)} file(s) do not pair up:{listing(problems)}")
    return splits
