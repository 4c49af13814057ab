"""Finds the annotation files of each split, and the reader for them."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tf_examples.config.recipe import DataSection
from tf_examples.data import tfrecords
from tf_examples.data.annotations import cvat, labelme
from tf_examples.data.annotations.yolo_layout import find_yolo_splits, is_yolo_settings, named_yolo_split
from tf_examples.data.image_files import is_image_name, list_folder
from tf_examples.data.lines import read_lines
from tf_examples.data.readers import Reader, find_reader, readers_of
from tf_examples.data.splits import TEST_NAMES, entries, existing, matching, pick_splits, split_word, training_paths
from tf_examples.errors import UsageError
from tf_examples.tasks.detection.readers import box_tables, coco, coco_records, drawings, voc, yolo
from tf_examples.tasks.detection.readers.annotations import ANNOTATED_IMAGES, Annotations

FORMATS = "COCO JSON or TFRecords, Pascal VOC, YOLO, CVAT, LabelMe or a CSV file of boxes"

# Without a `train.txt`, VOC's own list of both splits is trained on, or the only list that CVAT writes for a task.
_OTHER_TRAINING_LISTS = ("trainval", "default")


@dataclass(frozen=True)
class SplitFiles:
    """The annotation files of one split, all in one format.

    Attributes:
        files: The files.
        reader: Their format.
        subsets: Where the files hold several splits, the `ImageAnnotation.subset` of this one's images.
        is_test: Whether the split was found under the name test.
    """

    files: list[Path]
    reader: Reader
    subsets: tuple[str, ...] = ()
    is_test: bool = False

    def read(self) -> Annotations:
        """Parse the files. The images of the result are a list."""
        annotations: Annotations = self.reader.read(self.files)
        images = [image for image in annotations.images if not self.subsets or image.subset in self.subsets]
        return dataclasses.replace(annotations, images=images)


def find_splits(
    data_dir: str | None, train_data: str | None = None, eval_data: str | None = None, separate: bool = True
) -> tuple[SplitFiles | None, SplitFiles | None]:
    """Return the files of the training split and of the evaluation split, or None for one that is not there.

    Args:
        data_dir: A folder or a single file, which supplies each split that is not named outright.
        train_data: A path or a glob that names the training split.
        eval_data: The same for the evaluation split.
        separate: Whether the files of `eval_data` are taken out of those of `train_data`.
    """
    named = DataSection(train=train_data, eval=eval_data, separate_duplicates=separate)
    train = _split_files(training_paths(named)) if train_data else None
    evaluation = _split_files(matching(eval_data)) if eval_data else None
    if data_dir and not (train and evaluation):
        folder = existing(data_dir, "--data_dir")
        candidates = _candidates(folder)
        train_name, eval_name = pick_splits(candidates, folder)
        if train_name and not train:
            train = _resolved(candidates[train_name])
        if eval_name and not evaluation:
            evaluation = dataclasses.replace(_resolved(candidates[eval_name]), is_test=eval_name.lower() in TEST_NAMES)
    return train, evaluation


# A split, or the paths that make one. Those are looked into only if the split is used.
_Candidate = SplitFiles | list[Path]


def _resolved(candidate: _Candidate) -> SplitFiles:
    return candidate if isinstance(candidate, SplitFiles) else _split_files(candidate)


def _candidates(path: Path) -> dict[str, _Candidate]:
    """Splits are named by VOC's lists, else by the annotation files, else by subfolders, else in YOLO's ways."""
    if not path.is_dir():
        return _yolo_splits(path) if is_yolo_settings(path) else _cvat_subsets([path]) or {"train": [path]}

    lists = _voc_lists(path)
    if lists:
        return lists
    files = _annotation_files(path)
    subfolders = _split_folders(path)
    has_files_in_subfolders = any(_annotation_files(folder) for folder in subfolders.values())
    # A table beside such folders was made from their files.
    if files and not (has_files_in_subfolders and box_tables.is_box_table(files[0])):
        return _cvat_subsets(files) or _by_split_name(files, path)
    if has_files_in_subfolders:
        return {name: [folder] for name, folder in subfolders.items()}

    # An archive is often unpacked into a folder of its own name.
    folders = [folder for folder in entries(path) if folder.is_dir()]
    is_wrapped = len(entries(path)) == len(folders) == 1 and not subfolders
    if is_wrapped and not folders[0].is_symlink():
        return _candidates(folders[0])
    return _yolo_splits(path) or _by_split_name(_nested_files(path), path) or {"train": [path]}


def _split_folders(folder: Path) -> dict[str, Path]:
    subfolders = {}
    for path in entries(folder):
        name = split_word(path.name)
        if name and path.is_dir():
            subfolders[name] = path
    return subfolders


def _voc_lists(folder: Path) -> dict[str, _Candidate]:
    image_sets = _subfolder(folder, "imagesets")
    main = _subfolder(image_sets, "main") if image_sets else None
    if main is None:
        return {}
    lists: dict[str, _Candidate] = {path.stem: [path] for path in entries(main) if path.suffix.lower() == ".txt"}
    for name in _OTHER_TRAINING_LISTS:
        if name in lists and pick_splits(lists, main)[0] is None:
            lists["train"] = lists[name]
    return lists


def _by_split_name(files: Sequence[Path], root: Path) -> dict[str, _Candidate]:
    by_name: dict[str, list[Path]] = {}
    for path in files:
        # Such a file is named after its image, so a word in its name means nothing.
        is_of_one_image = voc.is_voc_xml(path) or labelme.is_labelme_json(path)
        relative = path.relative_to(root)
        name = split_word(str(relative.parent if is_of_one_image else relative))
        by_name.setdefault(name or "train", []).append(path)
    return dict(by_name)


def _cvat_subsets(files: list[Path]) -> dict[str, _Candidate]:
    """A project's export has all its splits in one file. A subset that is named like no split is trained on."""
    if len(files) > 1 or not cvat.is_cvat_xml(files[0]):
        return {}
    by_name: dict[str, list[str]] = {}
    for subset in cvat.subsets_of(files[0]):
        by_name.setdefault(split_word(subset) or "train", []).append(subset)
    if len(by_name) < 2:
        return {}
    return {name: SplitFiles(files, drawings.CVAT_READER, tuple(subsets)) for name, subsets in by_name.items()}


def _yolo_splits(path: Path) -> dict[str, _Candidate]:
    return {name: SplitFiles(yolo.files_of(split), yolo.READER) for name, split in find_yolo_splits(path).items()}


def _split_files(paths: Sequence[Path]) -> SplitFiles:
    if is_yolo_settings(paths[0]):
        raise UsageError(f"{paths[0]} describes all splits; give it as --data_dir")
    is_known = find_reader(ANNOTATED_IMAGES, paths[0]) or (paths[0].is_dir() and _annotation_files(paths[0]))
    yolo_split = None if is_known else named_yolo_split(paths)
    if yolo_split:
        return SplitFiles(yolo.files_of(yolo_split), yolo.READER)

    files: list[Path] = []
    for path in paths:
        if path.is_dir():
            files += _annotation_files(path) or _nested_files(path)
        elif path.suffix.lower() == ".txt" and find_reader(ANNOTATED_IMAGES, path) is None:
            files += _listed_files(path)
        else:
            files.append(path)
    if not files:
        raise UsageError(f"no annotations were found in {paths[0]}; detection reads {FORMATS}")
    return SplitFiles(files, _reader_of(files[0]))


def _reader_of(file: Path) -> Reader:
    reader = find_reader(ANNOTATED_IMAGES, file)
    if reader is not None:
        return reader
    # A file that the user named outright may be called anything.
    if file.suffix.lower() in (".csv", ".tsv"):
        return box_tables.READER
    return coco_records.READER if tfrecords.is_tfrecord(file) else coco.READER


def _annotation_files(folder: Path) -> list[Path]:
    """The files in `folder` and its `annotations` folder, of the first format that has any."""
    paths = entries(folder)
    annotations_folder = _subfolder(folder, "annotations")
    if annotations_folder:
        paths += entries(annotations_folder)
    return _of_first_format(paths)


def _nested_files(folder: Path) -> list[Path]:
    return _of_first_format(list_folder(folder).others)


def _of_first_format(paths: Sequence[Path]) -> list[Path]:
    for reader in readers_of(ANNOTATED_IMAGES):
        # YOLO's settings hold no annotations. They say where those are.
        files = [] if reader is yolo.READER else [path for path in paths if reader.recognizes(path)]
        if files and reader is drawings.LABELME_READER:
            return sorted({*files, *_json_beside_images(paths)})
        if files:
            return files
    return []


def _json_beside_images(paths: Sequence[Path]) -> list[Path]:
    """These are LabelMe's even if they are damaged beyond recognition, which is then reported."""
    images = {path.with_suffix("") for path in paths if is_image_name(path.name)}
    return [path for path in paths if path.suffix.lower() == ".json" and path.with_suffix("") in images]


def _listed_files(list_file: Path) -> list[Path]:
    """The XML files that a list in VOC's ImageSets/Main names."""
    root = list_file.absolute().parent.parent.parent
    known = {path.stem.casefold(): path for path in _annotation_files(root)}
    files = []
    for line_number, line in read_lines(list_file):
        name = line.strip()
        if not name:
            continue
        # CVAT keeps the folders that the images were uploaded in.
        file = known.get(name.casefold(), root / "Annotations" / f"{name}.xml")
        if not file.is_file():
            raise UsageError(f"{list_file}, line {line_number}: there is no {name}.xml in {root / 'Annotations'}")
        files.append(file)
    return files


def _subfolder(folder: Path, lower_case_name: str) -> Path | None:
    for path in entries(folder):
        if path.name.lower() == lower_case_name and path.is_dir():
            return path
    return None
