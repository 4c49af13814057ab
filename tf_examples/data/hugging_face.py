"""The data folders of Hugging Face: a hub data set's Parquet shards, and the Arrow files of `save_to_disk`."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from tf_examples.data.splits import entries, split_word
from tf_examples.errors import UsageError, import_extra
from tf_examples.files import read_text

SUFFIXES = (".parquet", ".arrow")

# The deepest that shards lie: snapshots/<revision>/<configuration>/<split>/0000.parquet.
_MAX_DEPTH = 4
# A folder with more entries of other kinds holds the user's own files, and is not searched.
_MAX_OTHER_ENTRIES = 64
_ROWS_AT_ONCE = 256
_SHARD_NUMBER = re.compile(r"-\d+-of-\d+.*")
# What `map` and `filter` leave beside the data.
_SCRATCH_STARTS = ("cache-", "tmp")
_ARROW_FILE_START = b"ARROW1"


def is_shard(path: Path) -> bool:
    """Return whether `path` is a Parquet or an Arrow file."""
    return path.suffix.lower() in SUFFIXES and path.is_file()


def find_splits(path: Path) -> dict[str, list[Path]]:
    """Return the files of each split in or below `path`, by the split's name. It is empty if there are none.

    Files that name no split are `train`. A folder with several configurations is refused, and they are named.

    Example:
        >>> find_splits(Path("beans"))
        {'test': [Path('beans/data/test-00000-of-00001.parquet')], 'train': [...], 'validation': [...]}
    """
    if not path.is_dir():
        return {"train": [path]} if is_shard(path) else {}
    configurations: dict[Path, dict[str, list[Path]]] = {}
    for shard in find_shards(path):
        folder, split = _place_of(shard, path)
        configurations.setdefault(folder, {}).setdefault(split, []).append(shard)
    if len(configurations) > 1:
        names = ", ".join(str(folder) for folder in configurations)
        raise UsageError(f"{path} holds several data sets or configurations; choose one with --data_dir: {names}")
    return next(iter(configurations.values()), {})


def find_shards(folder: Path, depth: int = _MAX_DEPTH) -> list[Path]:
    """Return the Parquet and Arrow files of all splits and configurations, down to `depth` folders below."""
    state_file = folder / "state.json"
    if state_file.is_file() and (folder / "dataset_info.json").is_file():
        return _saved_shards(state_file)
    inside = entries(folder)
    shards = [path for path in inside if is_shard(path) and not path.name.startswith(_SCRATCH_STARTS)]
    if depth and len(inside) - len(shards) <= _MAX_OTHER_ENTRIES:
        for path in inside:
            if path.is_dir():
                shards += find_shards(path, depth - 1)
    return shards


def _saved_shards(state_file: Path) -> list[Path]:
    try:
        shards = [state_file.parent / Path(file["filename"]).name for file in _json_of(state_file)["_data_files"]]
    except (KeyError, TypeError) as error:
        raise UsageError(f"{state_file} should list its Arrow files under _data_files") from error
    for shard in shards:
        if not shard.is_file():
            raise UsageError(f"{state_file} lists {shard.name}, which is missing")
    return shards


def _place_of(shard: Path, root: Path) -> tuple[Path, str]:
    """The folder of a shard's configuration, and the name of its split."""
    folder = shard.parent
    if folder != root:
        is_saved_split = (folder.parent / "dataset_dict.json").is_file()
        folder_name = folder.name.removeprefix("partial-")
        is_named_as_split = split_word(folder_name) == folder_name.lower()
        # The hub's own conversion writes <configuration>/<split>/0000.parquet.
        if is_saved_split or is_named_as_split or shard.stem.isdigit():
            return folder.parent, folder_name
    name = _SHARD_NUMBER.sub("", shard.stem)
    if name != shard.stem and shard.suffix == ".parquet" and name not in ("data", "part") and "-" not in name:
        return folder, name
    # The library's cache has <data set>-<split>.arrow.
    if shard.suffix == ".arrow" and "-" in name:
        return folder, name.rpartition("-")[2]
    return folder, split_word(name) or "train"


def read_schema(file: Path) -> Any:
    """Return the `pyarrow.Schema` of a Parquet or Arrow file."""
    with _opened(file) as reader:
        return reader.schema_arrow if _is_parquet(file) else reader.schema


def read_batches(file: Path, columns: Sequence[str] | None = None) -> Iterator[Any]:
    """Yield a file's rows in order, as `pyarrow.RecordBatch`es, with the named columns or all of them."""
    with _opened(file) as reader:
        names = (reader.schema_arrow if _is_parquet(file) else reader.schema).names
        wanted = list(columns or names)
        for name in wanted:
            if name not in names:
                raise UsageError(f"{file} has no column {name}; it has {', '.join(names)}")
        if _is_parquet(file):
            yield from reader.iter_batches(_ROWS_AT_ONCE, columns=wanted, use_threads=False)
        elif _has_footer(file):
            for number in range(reader.num_record_batches):
                yield reader.get_batch(number).select(wanted)
        else:
            for batch in reader:
                yield batch.select(wanted)


def read_rows(file: Path, columns: Sequence[str] | None = None) -> Iterator[dict[str, Any]]:
    """Yield a file's rows in order, as dictionaries of Python values."""
    for batch in read_batches(file, columns):
        for start in range(0, len(batch), _ROWS_AT_ONCE):
            yield from batch.slice(start, _ROWS_AT_ONCE).to_pylist()


def class_names(file: Path) -> dict[str, list[str]]:
    """Return the names of each column of a shard that is a `ClassLabel`, or a list of them.

    Such a column holds indices into its names, and -1 where an example has no label. The names are taken from the file
    itself, else from the `dataset_info.json` beside it, else from the data set's README.md.
    """
    features = _features_in_schema(file) or _features_in_info(file) or _features_in_card(file)
    names = {column: _names_in(feature) for column, feature in features.items()}
    return {column: found for column, found in names.items() if found}


def _features_in_schema(file: Path) -> dict[str, Any]:
    described = (read_schema(file).metadata or {}).get(b"huggingface", b"{}")
    try:
        return dict(json.loads(described).get("info", {}).get("features", {}))
    except (ValueError, AttributeError, TypeError) as error:
        raise UsageError(f"{file}: the description of its features is damaged: {error}") from error


def _features_in_info(file: Path) -> dict[str, Any]:
    info_file = file.parent / "dataset_info.json"
    return (_json_of(info_file).get("features") or {}) if info_file.is_file() else {}


def _features_in_card(file: Path) -> dict[str, Any]:
    cards = [folder / "README.md" for folder in file.parents[:3] if (folder / "README.md").is_file()]
    front_matter = re.match(r"\s*---\s*\n(.*?)\n---", read_text(cards[0]), re.DOTALL) if cards else None
    if not front_matter:
        return {}
    try:
        described = yaml.safe_load(front_matter[1]).get("dataset_info", [])
        configurations = described if isinstance(described, list) else [described]
        for configuration in configurations:
            if len(configurations) == 1 or configuration.get("config_name") in file.parts[-3:]:
                return {feature["name"]: feature for feature in configuration.get("features", [])}
    except (yaml.YAMLError, AttributeError, KeyError, TypeError) as error:
        raise UsageError(f"{cards[0]}: its dataset_info cannot be read: {error}") from error
    return {}


def _names_in(feature: Any) -> list[str]:
    if isinstance(feature, list) and len(feature) == 1:
        return _names_in(feature[0])
    if not isinstance(feature, dict):
        return []
    names = feature.get("names")
    if isinstance(names, dict):
        return [str(names[index]) for index in sorted(names, key=int)]
    if isinstance(names, list):
        return [str(name) for name in names]
    # The ways in which JSON and the README wrap a feature.
    for key in ("feature", "dtype", "sequence", "list", "class_label"):
        if key in feature:
            return _names_in(feature[key])
    return []


def _json_of(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(read_text(path)))
    except (ValueError, TypeError) as error:
        raise UsageError(f"{path} should be a JSON object: {error}") from error


def _is_parquet(file: Path) -> bool:
    return file.suffix.lower() == ".parquet"


def _has_footer(file: Path) -> bool:
    """Whether an Arrow file is in the file format. Hugging Face itself writes the stream format."""
    with file.open("rb") as opened:
        return opened.read(len(_ARROW_FILE_START)) == _ARROW_FILE_START


@contextlib.contextmanager
def _opened(file: Path) -> Iterator[Any]:
    parquet = import_extra("pyarrow.parquet", "tables")
    pyarrow = import_extra("pyarrow", "tables")
    try:
        with pyarrow.OSFile(str(file)) as source:
            if source.read(len(b"version https://git-lfs")) == b"version https://git-lfs":
                raise UsageError(f"{file} is only a pointer to the data; fetch it with `git lfs pull`")
            source.seek(0)
            if _is_parquet(file):
                yield parquet.ParquetFile(source)
            else:
                yield pyarrow.ipc.open_file(source) if _has_footer(file) else pyarrow.ipc.open_stream(source)
    except (pyarrow.ArrowException, OSError) as error:
        raise UsageError(f"{file} is damaged or cut short: {error}") from error
