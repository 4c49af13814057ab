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
    """Changes whenever one of the files does."""
    stats = []
    for path in paths:
        try:
            stat = path.stat()
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from error
        stats.append(f"{path.absolute()}:{stat.st_size}:{stat.st_mtime_ns}")
    return digest("\n".join(stats).encode(errors="surrogateescape"))


def cached_arrays(cache_dir: Path, name: str, build: Callable[[], Arrays]) -> Arrays:
    """`name` must change with anything that changes the result."""
    path = cache_dir / f"{name}.npz"
    with locked(cache_dir, name):
        try:
            with np.load(path, allow_pickle=False) as stored:
                return dict(stored)
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):
            remove_partial_files(cache_dir, path.name)
        arrays = build()
        # Not `np.savez`, whose own argument names cannot be keys.
        with written_aside(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
            for key, array in arrays.items():
                with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)
    return arrays


def cached_folder(cache_dir: Path, name: str, build: Callable[[Path], None]) -> Path:
    """A folder that `build` fills. It appears under its name only when whole."""
    folder, scratch = cache_dir / name, cache_dir / f".partial-{name}"
    with locked(cache_dir, name):
        if not folder.is_dir():
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir()
            build(scratch)
            scratch.rename(folder)
    return folder
