"""Finds and prepares TensorFlow Datasets, without the library's look-ups in cloud storage."""

from __future__ import annotations

import contextlib
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from tf_examples.console import say
from tf_examples.errors import UsageError, import_extra, suggest
from tf_examples.files import locked

INFO_FILE = "dataset_info.json"


def import_tfds() -> ModuleType:
    os.environ["NO_GCE_CHECK"] = "true"
    tfds = import_extra("tensorflow_datasets", "tfds")
    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    return tfds


def prepared_folder(folder: Path, depth: int = 3) -> Path | None:
    """The newest version of the one prepared data set at or below `folder`."""
    for level in range(depth + 1):
        if found := [
            file.parent for file in folder.glob("*/" * level + INFO_FILE) if "incomplete" not in file.parent.name
        ]:
            if len(parents := sorted({path.parent for path in found})) > 1:
                raise UsageError(
                    f"{folder} holds several data sets, {parents[0]} and {parents[1]}; choose with --dataset"
                )
            return max(found, key=lambda path: [int(part) for part in path.name.split(".") if part.isdecimal()])
    return None


def root_folder(data_dir: str | None) -> Path:
    root = data_dir or os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets"
    if "://" in root:
        raise UsageError(f"TFDS_DATA_DIR={root} is a URL; copy or mount the data, and give its local path")
    return Path(root).expanduser()


def folder_of(name: str, data_dir: str | None, cache_dir: Path) -> Path:
    """Where `name[/config][:version]` is prepared. Only without `data_dir` is it downloaded, if it is missing."""
    root = root_folder(data_dir)
    if found := prepared_folder(root / name.replace(":", "/"), depth=2):
        return found
    if data_dir:
        raise UsageError(f"--dataset={name} is not prepared in {data_dir}; leave --data_dir out to download it")
    tfds = import_tfds()
    # Asked for a name it does not know, the library would search its cloud index.
    known = tfds.list_builders(with_community_datasets=False)
    path, _, version = name.partition(":")
    base, _, config = path.partition("/")
    if base not in known:
        raise UsageError(f"--dataset: no data set is called {base}; {suggest(base, [*known, 'digits', 'synthetic'])}")
    with locked(cache_dir, f"tfds-{base}"), contextlib.redirect_stdout(sys.stderr):
        try:
            kind = tfds.builder_cls(base)
            builder = kind(data_dir=root, config=config or None, version=version or None)
            say(f"preparing {name} in {builder.data_dir}")
            builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
        except Exception as error:
            raise UsageError(f"--dataset={name} could not be prepared: {error}") from error
    return Path(builder.data_dir)


def read_info(folder: Path) -> Any:
    """The `DatasetInfo` of a prepared folder."""
    tfds = import_tfds()
    try:
        return tfds.builder_from_directory(folder).info
    except Exception as error:
        raise UsageError(f"{folder / INFO_FILE} cannot be read: {error}") from error


def split_files(info: Any, split: str | None) -> list[Path]:
    return [Path(path) for path in info.splits[split].filepaths] if split else []
