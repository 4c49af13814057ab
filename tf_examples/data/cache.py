"""Indexes and converted data, built once per host and shared by its ranks."""

from __future__ import annotations

import contextlib
import hashlib
import json
import shutil
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from tf_examples.data.source import Arrays, digest
from tf_examples.errors import RunError, UsageError
from tf_examples.files import PRIVATE_FOLDER, locked, remove_partial_files, write_json, written_aside

# Up to these limits, files are identified by their content.
_MOST_FILES_HASHED = 256
_MOST_BYTES_HASHED = 256 << 20
_BLOCK_BYTES = 1 << 20
_PRIVATE_FILE = 0o600


def stamp(paths: Iterable[Path]) -> str:
    """Return a short hash of some files, which changes whenever one of them does.

    A size and a modification time are not enough, since archives and container images give all files the same time.
    So a few small files are read whole. For more, the inode and its change time are used, which no program can set.
    """
    try:
        statuses = [(path, path.stat()) for path in paths]
        total_bytes = sum(status.st_size for _, status in statuses)
        is_small = len(statuses) <= _MOST_FILES_HASHED and total_bytes <= _MOST_BYTES_HASHED
        descriptions = []
        for path, status in statuses:
            if is_small and path.is_file():
                descriptions.append(f"{path.absolute()}:{_content_hash(path)}")
            else:
                times = f"{status.st_mtime_ns}:{status.st_ctime_ns}"
                descriptions.append(f"{path.absolute()}:{status.st_size}:{status.st_ino}:{times}")
    except OSError as error:
        raise UsageError(f"cannot read {error.filename}: {error.strerror}") from error
    return digest("\n".join(descriptions).encode(errors="surrogateescape"))


def _content_hash(path: Path) -> str:
    state = hashlib.sha256()
    with path.open("rb") as file:
        for block in iter(lambda: file.read(_BLOCK_BYTES), b""):
            state.update(block)
    return state.hexdigest()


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
        with _building(path):
            arrays = build()
            _write_arrays(path, arrays)
    return arrays


def _write_arrays(path: Path, arrays: Arrays) -> None:
    # Not `np.savez`, whose own argument names cannot be keys.
    with written_aside(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        scratch.chmod(_PRIVATE_FILE)
        for key, array in arrays.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def cached_folder(cache_dir: Path, name: str, build: Callable[[Path], None]) -> Path:
    """Return a folder in the cache, building it first if it, or any file of it, is missing.

    Args:
        cache_dir: The cache folder.
        name: The entry's name. It must change with anything that changes the result.
        build: Fills the empty folder that it is given. Of several processes that start together, only one calls it.
    """
    folder = cache_dir / name
    scratch = cache_dir / f".partial-{name}"
    manifest = cache_dir / f"{name}.files.json"
    with locked(cache_dir, name):
        if _is_whole(folder, manifest):
            return folder
        with _building(folder):
            for leftover in (scratch, folder):
                shutil.rmtree(leftover, ignore_errors=True)
            scratch.mkdir(mode=PRIVATE_FOLDER)
            try:
                build(scratch)
                files = [path for path in scratch.rglob("*") if path.is_file()]
                write_json(manifest, {str(path.relative_to(scratch)): path.stat().st_size for path in files})
                scratch.rename(folder)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    return folder


def _is_whole(folder: Path, manifest: Path) -> bool:
    """A cleaner of old files may have taken some of them away."""
    try:
        sizes = json.loads(manifest.read_bytes())
        return folder.is_dir() and all((folder / name).stat().st_size == size for name, size in sizes.items())
    except (OSError, ValueError, AttributeError):
        return False


@contextlib.contextmanager
def _building(entry: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(
            f"could not build {entry} in the cache: {error}; make room, or choose another --cache_dir"
        ) from error
