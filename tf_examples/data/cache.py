"""Indexes and converted data, built once per host and shared by its ranks."""

from __future__ import annotations

import shutil
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from tf_examples.data.source import Arrays, digest
from tf_examples.errors import UsageError
from tf_examples.files import locked, remove_partial_files, written_aside


def stamp(paths: Iterable[Path]) -> str:
    """Return a short hash of the files' paths, sizes and times, which changes whenever one of the files does."""
    descriptions = []
    for path in paths:
        try:
            status = path.stat()
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from error
        descriptions.append(f"{path.absolute()}:{status.st_size}:{status.st_mtime_ns}")
    return digest("\n".join(descriptions).encode(errors="surrogateescape"))


def cached_arrays(cache_dir: Path, name: str, build: Callable[[], Arrays]) -> Arrays:
    """Return arrays from the cache, building them first if they are missing or damaged.

    Args:
        cache_dir: The cache folder.
        name: The entry's name. It must change with anything that changes the result.
        build: Computes the arrays. Of several processes that start together, only one calls it.

    Example:
        >>> index = cached_arrays(cache_dir, f"offsets-{stamp(paths)}", lambda: {"offset": find_offsets(paths)})
    """
    path = cache_dir / f"{name}.npz"
    with locked(cache_dir, name):
        try:
            with np.load(path, allow_pickle=False) as stored:
                return dict(stored)
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):
            remove_partial_files(cache_dir, path.name)
        arrays = build()
        _write_arrays(path, arrays)
    return arrays


def _write_arrays(path: Path, arrays: Arrays) -> None:
    # Not `np.savez`, whose own argument names cannot be keys.
    with written_aside(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        for key, array in arrays.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def cached_folder(cache_dir: Path, name: str, build: Callable[[Path], None]) -> Path:
    """Return a folder in the cache, building it first if it is missing. It appears under its name only when whole.

    Args:
        cache_dir: The cache folder.
        name: The entry's name. It must change with anything that changes the result.
        build: Fills the empty folder that it is given. Of several processes that start together, only one calls it.
    """
    folder = cache_dir / name
    scratch = cache_dir / f".partial-{name}"
    with locked(cache_dir, name):
        if not folder.is_dir():
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir()
            build(scratch)
            scratch.rename(folder)
    return folder
