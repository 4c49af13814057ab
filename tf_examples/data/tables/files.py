"""Finds the files of a table, and chooses the reader for each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from tf_examples.config.recipe import DataSection
from tf_examples.data import hugging_face, tfrecords
from tf_examples.data.cache import stamp
from tf_examples.data.readers import find_reader
from tf_examples.data.splits import TEST_NAMES, entries, pick_splits, split_files, split_word, without_evaluation_files
from tf_examples.data.tables.chunks import Chunk, ColumnHints, Table
from tf_examples.data.tables.readers import arrow, delimited, parquet
from tf_examples.errors import UsageError
from tf_examples.registry import READERS

# A reader of this kind has `read(path: Path, hints: ColumnHints) -> Iterator[Chunk]`.
TABLE = "table"


def is_table_file(path: Path) -> bool:
    """Return whether a file in a data folder is taken for a table.

    The built-in formats go by the file's name here, because other files, such as TensorBoard's, are TFRecords too.
    """
    if path.name.lower().startswith(("readme", "license")):
        return False
    is_shard = path.name.startswith("part") or tfrecords.is_shard_name(path)
    if is_shard or any(module.READER.recognizes(path) for module in (delimited, parquet, arrow)):
        return True
    return any(entry.implementation.recognizes(path) for entry in READERS.entries(TABLE) if not entry.built_in)


def find_table_files(where: DataSection) -> tuple[list[Path], list[Path], bool]:
    """Return the training files, the evaluation files, and whether those were found under the name test."""
    shards = _hugging_face_shards(where)
    if not shards:
        train, evaluation = split_files(where, is_table_file, "table")
        if where.eval or not (where.dir and evaluation):
            return train, evaluation, False
        file_or_folder = evaluation[0].relative_to(where.dir).parts[0]
        return train, evaluation, split_word(file_or_folder) in TEST_NAMES

    train, evaluation = split_files(where.model_copy(update={"dir": None}), is_table_file, "table")
    train_name, eval_name = pick_splits(shards, str(where.dir))
    if not (train or train_name):
        if len(shards) > 1 and not eval_name:
            raise UsageError(
                f"{where.dir} has the splits {', '.join(shards)}; choose with --train_data and --eval_data"
            )
        # With nothing else to train on, an evaluation split is data without a split.
        train_name = eval_name or next(iter(shards))
        eval_name = None
    if train_name and not train:
        train = without_evaluation_files(shards[train_name], where)
    if evaluation or eval_name is None:
        return train, evaluation, False
    return train, shards[eval_name], eval_name.lower() in TEST_NAMES


def _hugging_face_shards(where: DataSection) -> dict[str, list[Path]]:
    """The files of each split, if `--data_dir` is needed and is a folder as Hugging Face writes one."""
    if not where.dir or (where.train and where.eval) or not Path(where.dir).is_dir():
        return {}
    folder = Path(where.dir)
    files = [path for path in entries(folder) if path.is_file() and path.suffix != ".arrow"]
    return {} if any(map(is_table_file, files)) else hugging_face.find_splits(folder)


def table_of_files(paths: Sequence[Path], hints: ColumnHints) -> Table:
    """Return the rows of files, one file after another. A file that no reader recognises is read as CSV.

    Example:
        >>> table = table_of_files([Path("houses.csv")], ColumnHints(label_names=["price"]))
        >>> list(next(table.chunks()).columns)
        ['rooms', 'town', 'price']
    """

    def chunks() -> Iterator[Chunk]:
        for path in paths:
            reader = find_reader(TABLE, path) or delimited.READER
            yield from reader.read(path, hints)

    # Hugging Face keeps the names of classes beside the data.
    descriptions: list[Path] = []
    for path in filter(hugging_face.is_shard, paths):
        descriptions += [
            path.with_name("dataset_info.json"),
            *(folder / "README.md" for folder in list(path.parents)[:3]),
        ]
    return Table(chunks, stamp([*paths, *filter(Path.is_file, dict.fromkeys(descriptions))]))
