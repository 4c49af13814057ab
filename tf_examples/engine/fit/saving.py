"""Lets every rank of a script call `model.save`, and has the file written once."""

from __future__ import annotations

import functools
import hashlib
import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import filelock
import keras

from tf_examples.distributed.world import World
from tf_examples.engine.checkpoint.files import weights_checksum

_WRITERS = ("save", "save_weights", "export")


def write_once(world: World, job: str) -> None:
    """Make any model's `save`, `save_weights` and `export` skip a file that another rank of `job` has just written.

    The first rank to arrive writes, and the others wait for it, so all can read the file afterwards. There is no
    collective, so it is as safe to save on one rank alone, or to a path of each rank's own.
    """
    for name in _WRITERS:
        setattr(keras.Model, name, _once(getattr(keras.Model, name), world, job))


def _once(method: Callable[..., Any], world: World, job: str) -> Callable[..., Any]:
    @functools.wraps(method)
    def write(model: keras.Model, filepath: Any, *more: Any, **options: Any) -> Any:
        return _write_unless_written(lambda: method(model, filepath, *more, **options), model, filepath, world, job)

    return write


def _write_unless_written(write: Callable[[], Any], model: keras.Model, filepath: Any, world: World, job: str) -> Any:
    if not isinstance(filepath, str | os.PathLike) or "://" in os.fspath(filepath):
        return write() if world.rank == 0 else None
    path = Path(filepath).resolve()
    # Hosts that share the file share its folder too.
    folder = Path(tempfile.gettempdir()) if world.on_one_host else path.parent
    record = folder / f".tf-examples-saved-{os.getuid()}-{hashlib.sha256(bytes(path)).hexdigest()[:16]}"
    content = [job, weights_checksum(model)]
    with filelock.FileLock(f"{record}.lock"):
        if record.exists() and path.exists():
            writer, *written = json.loads(record.read_text())
            if written == content and writer != world.rank:
                return None
        record.unlink(missing_ok=True)
        result = write()
        record.write_text(json.dumps([world.rank, *content]))
        return result
