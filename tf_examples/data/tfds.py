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
    """Import `tensorflow_datasets`, with its probes of cloud storage and the cloud metadata address turned off."""
    os.environ["NO_GCE_CHECK"] = "true"
    tfds = import_extra("tensorflow_datasets", "tfds")
    # The library has no public switch for this.
    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    return tfds


def prepared_folder(folder: Path, depth: int = 3) -> Path | None:
    """Return the newest version of the one data set that is prepared in `folder` or up to `depth` levels below it."""
    for level in range(depth + 1):
        info_files = folder.glob("*/" * level + INFO_FILE)
        versions = [file.parent for file in info_files if "incomplete" not in file.parent.name]
        # Hugging Face keeps a file of the same name beside its Arrow files.
        versions = [version for version in versions if not any(version.glob("*.arrow"))]
        if not versions:
            continue
        data_sets = sorted({version.parent for version in versions})
        if len(data_sets) > 1:
            raise UsageError(
                f"{folder} holds several data sets, {data_sets[0]} and {data_sets[1]}; choose with --dataset"
            )
        return max(versions, key=_version_numbers)
    return None


def _version_numbers(folder: Path) -> list[int]:
    return [int(part) for part in folder.name.split(".") if part.isdecimal()]


def root_folder(data_dir: str | None) -> Path:
    """Return the folder that data sets are prepared in: `data_dir`, else `TFDS_DATA_DIR`, else the library's own."""
    root = data_dir or os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets"
    if "://" in root:
        raise UsageError(f"TFDS_DATA_DIR={root} is a URL; copy or mount the data, and give its local path")
    return Path(root).expanduser()


def folder_of(name: str, data_dir: str | None, cache_dir: Path) -> Path:
    """Return the folder in which a data set is prepared.

    Args:
        name: `name[/config][:version]`.
        data_dir: Where to look. Only without it is a missing data set downloaded.
        cache_dir: Holds the lock that lets one rank download while the others wait.
    """
    root = root_folder(data_dir)
    prepared = prepared_folder(root / name.replace(":", "/"), depth=2)
    if prepared:
        return prepared
    if data_dir:
        raise UsageError(f"--dataset={name} is not prepared in {data_dir}; leave --data_dir out to download it")
    return _download(name, root, cache_dir)


def _download(name: str, root: Path, cache_dir: Path) -> Path:
    tfds = import_tfds()
    unversioned_name, _, version = name.partition(":")
    builder_name, _, config = unversioned_name.partition("/")
    # Asked for a name it does not know, the library would search its cloud index.
    known = tfds.list_builders(with_community_datasets=False)
    if builder_name not in known:
        hint = suggest(builder_name, [*known, "digits", "synthetic"])
        raise UsageError(f"--dataset: no data set is called {builder_name}; {hint}")
    with locked(cache_dir, f"tfds-{builder_name}"), contextlib.redirect_stdout(sys.stderr):
        try:
            builder_class = tfds.builder_cls(builder_name)
            builder = builder_class(data_dir=root, config=config or None, version=version or None)
            say(f"preparing {name} in {builder.data_dir}")
            builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
        except Exception as error:  # each data set's own code runs here
            raise UsageError(f"--dataset={name} could not be prepared: {error}") from error
    return Path(builder.data_dir)


def read_info(folder: Path) -> Any:
    """Return the `DatasetInfo` of a prepared folder."""
    tfds = import_tfds()
    try:
        return tfds.builder_from_directory(folder).info
    except Exception as error:
        raise UsageError(f"{folder / INFO_FILE} cannot be read: {error}") from error


def split_files(info: Any, split: str | None) -> list[Path]:
    """Return the record files of one split of a `DatasetInfo`, or none if `split` is None."""
    if not split:
        return []
    return [Path(path) for path in info.splits[split].filepaths]
