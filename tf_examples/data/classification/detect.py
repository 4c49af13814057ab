"""Works out which format labelled images are in, from their contents."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from tf_examples.config.recipe import DataSection
from tf_examples.data import tfds, tfrecords
from tf_examples.data.classification import cifar
from tf_examples.data.classification.folders import read_folders
from tf_examples.data.classification.labelled import LabelledImages, ReadOptions, names_by_index, numbered
from tf_examples.data.classification.records import RecordLayout, read_records
from tf_examples.data.splits import entries, existing, matching, pick_splits, split_word
from tf_examples.errors import UsageError

Files = Sequence[Path]
IMAGENET_CLASSES = 1000


def open_labelled_images(where: DataSection, wanted: ReadOptions) -> LabelledImages:
    if where.dataset:
        return _read_tfds(tfds.folder_of(where.dataset, where.dir, wanted.cache_dir), wanted)
    train: Files = []
    evaluation: Files = []
    if where.dir and not (where.train and where.eval):
        folder = existing(where.dir, "--data_dir")
        if folder.is_dir() and (prepared := prepared_tfds(folder)):
            return _read_tfds(prepared, wanted)
        train, evaluation = _find_splits(folder) if folder.is_dir() else ([folder], [])
    train = matching(where.train) if where.train else train
    evaluation = matching(where.eval) if where.eval else evaluation
    if evaluation and not wanted.training:
        train = []
    train, evaluation = _record_files(train) or train, _record_files(evaluation) or evaluation
    formats = {_format_of(paths) for paths in (train, evaluation) if paths}
    if len(formats) > 1:
        raise UsageError(f"{train[0]} and {evaluation[0]} are in different formats ({' and '.join(sorted(formats))})")
    if formats == {"CIFAR-10"}:
        return cifar.read_cifar(train, evaluation, wanted)
    if formats == {"TFRecord"}:
        count = wanted.num_classes
        names = names_by_index(wanted.classes, count) if wanted.classes else numbered(count or IMAGENET_CLASSES)
        layout = RecordLayout("image/encoded", "image/class/label", wanted.first_label)
        return read_records(train, evaluation, wanted, layout, names)
    return read_folders(train, evaluation, wanted)


def prepared_tfds(folder: Path) -> Path | None:
    # The search lists every folder it passes, so it stops where a class folder could start.
    inside = entries(folder)
    return tfds.prepared_folder(folder, depth=3 if len(inside) <= 8 and not _split_folders(inside) else 1)


def _split_folders(paths: Files) -> dict[str, Path]:
    return {path.name: path for path in paths if path.is_dir() and split_word(path.name) == path.name.lower()}


def _find_splits(folder: Path) -> tuple[Files, Files]:
    if any(batches := cifar.find_batches(folder)):
        return batches
    inside = entries(folder)
    named: dict[str, Files] = {name: [path] for name, path in _split_folders(inside).items()}
    if not named and (records := _record_files([folder])):
        words = [split_word(path.name) or "train" for path in records]
        named = {word: [path for path, its in zip(records, words, strict=True) if its == word] for word in words}
    train, evaluation = pick_splits(named, folder)
    # A class may be called `test` or `train`. A split folder holds class folders or records.
    others = [path for path in inside if path.is_dir() and path.name not in named]
    if not named or (others and not any(_holds_a_split(paths[0]) for paths in named.values())):
        return [folder], []
    return named.get(train or "", []), named.get(evaluation or "", [])


def _holds_a_split(path: Path) -> bool:
    return path.is_file() or any(entry.is_dir() for entry in entries(path)) or bool(_record_files([path]))


def _record_files(paths: Files) -> list[Path]:
    """The TFRecord files among `paths` or directly in the one folder. A shard counts even if its start is damaged."""
    files = entries(paths[0]) if len(paths) == 1 and paths[0].is_dir() else paths
    return [path for path in files if path.is_file() and (tfrecords.is_tfrecord(path) or tfrecords.is_shard_name(path))]


def _format_of(paths: Files) -> str:
    if all(cifar.is_batch(path) for path in paths):
        return "CIFAR-10"
    return "TFRecord" if paths[0].is_file() and _record_files(paths[:1]) else "class folders"


def _read_tfds(folder: Path, wanted: ReadOptions) -> LabelledImages:
    info = tfds.read_info(folder)
    kinds = tfds.import_tfds().features
    features = dict(info.features.items())
    keys = [
        [key for key in (*(info.supervised_keys or ()), *features) if isinstance(features.get(str(key)), kind)]
        for kind in (kinds.Image, kinds.ClassLabel)
    ]
    if not all(keys):
        raise UsageError(f"{folder} should have an image and a class label; it has {', '.join(features)}")
    image_key, label_key = keys[0][0], keys[1][0]
    file_format = info.file_format.value if info.file_format else "tfrecord"
    if file_format not in ("tfrecord", "array_record"):
        raise UsageError(f"{folder} is stored as {file_format}; prepare it as tfrecord or array_record")
    train, evaluation = pick_splits(info.splits, folder)
    return read_records(
        tfds.split_files(info, train if wanted.training or not evaluation else None),
        tfds.split_files(info, evaluation),
        wanted,
        RecordLayout(image_key, label_key, 0, is_array_record=file_format == "array_record"),
        list(features[label_key].names),
    )
