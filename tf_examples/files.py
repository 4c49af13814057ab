"""Reading text as people save it, and writing files that are never seen half-written."""

from __future__ import annotations

import codecs
import contextlib
import itertools
import json
import os
import re
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tf_examples.errors import UsageError

MAX_SETTINGS_BYTES = 16 << 20
RUN_STAMP_VARIABLE = "TF_EXAMPLES_RUN_STAMP"

_launched_runs = itertools.count(1)
_MARKS = ((codecs.BOM_UTF32_LE, "utf-32"), (codecs.BOM_UTF16_LE, "utf-16"), (codecs.BOM_UTF16_BE, "utf-16"))


def marked_encoding(start: bytes) -> str | None:
    return next((encoding for mark, encoding in _MARKS if start.startswith(mark)), None)


def read_text(path: Path, limit: int = MAX_SETTINGS_BYTES) -> str:
    """A small file in UTF-8, UTF-16 or Windows-1252, with any line ending turned into a newline."""
    try:
        with path.open("rb") as file:
            raw = file.read(limit + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    if len(raw) > limit:
        raise UsageError(f"{path} is larger than the limit of {limit >> 20} MB")
    for encoding in [marked] if (marked := marked_encoding(raw)) else ["utf-8-sig", "cp1252"]:
        with contextlib.suppress(UnicodeDecodeError):
            text = raw.decode(encoding)
            if "\0" not in text:
                return text.replace("\r\n", "\n").replace("\r", "\n")
    raise UsageError(f"{path} is not text; save it as UTF-8")


@contextlib.contextmanager
def written_aside(path: Path) -> Iterator[Path]:
    """Yield a scratch name with the same suffix, which becomes `path` once it is whole and on disk."""
    scratch = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        yield scratch
        with scratch.open("rb") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with written_aside(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def read_json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(read_text(path, limit=1 << 30))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is damaged: {error}") from error
    if not isinstance(value, dict):
        raise UsageError(f"{path} is damaged: it should hold a JSON object")
    return value


def write_json(path: Path, value: Mapping[str, Any]) -> None:
    write_text(path, json.dumps(value, indent=1) + "\n")


def remove_partial_files(folder: Path, name: str = "*") -> None:
    """Delete what a killed writer left. The caller holds the lock that writers take."""
    for leftover in folder.glob(f".partial-*-{name}"):
        leftover.unlink(missing_ok=True)


@contextlib.contextmanager
def locked(cache_dir: Path, name: str) -> Iterator[None]:
    """One process at a time. The system releases the lock when its holder dies, so a killed rank blocks nobody."""
    import filelock

    path = cache_dir / f"{name}.lock"
    try:
        cache_dir.mkdir(parents=True, exist_ok=True)
        path.touch()
    except OSError as error:
        raise UsageError(f"cannot write to {cache_dir}: {error.strerror}; choose another --cache_dir") from error
    with filelock.FileLock(path):
        yield


def default_cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "tf-examples"


def run_stamp() -> str:
    return time.strftime("%Y%m%d-%H%M%S")


def _run_name(model: str, stamp: str) -> str:
    return re.sub(r"\W+", "_", model.rpartition(":")[2]).strip("_") + "-" + stamp.replace("/", "_")


def launched_run_path(model: str) -> Path | None:
    """The default run folder under `launch`, which is the same after a restart. A script's later runs are numbered."""
    if not (stamp := os.environ.get(RUN_STAMP_VARIABLE)):
        return None
    number = next(_launched_runs)
    return Path("runs", _run_name(model, stamp if number == 1 else f"{stamp}-{number}"))


def new_run_path(model: str) -> Path:
    """Create `runs/<model>-<time>`, numbered if two runs start in the same second."""
    stem = _run_name(model, run_stamp())
    path, attempt = Path("runs", stem), 1
    while True:
        try:
            path.mkdir(parents=True)
            return path
        except FileExistsError:
            attempt += 1
            path = Path("runs", f"{stem}-{attempt}")
        except OSError as error:
            raise UsageError(f"cannot create {path}: {error.strerror}; choose another --model_dir") from error
