"""Reading text as people save it, writing files that are never seen half-written, and the default folders."""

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
from typing import Any, TypeVar

from tf_examples.errors import UsageError

T = TypeVar("T")

MAX_SETTINGS_BYTES = 16 << 20
MAX_JSON_BYTES = 1 << 30
# `launch` sets this, so that all ranks and all restarts choose the same default run folder.
RUN_STAMP_VARIABLE = "TF_EXAMPLES_RUN_STAMP"
# What text without a byte-order mark may be in. Left to guess freely, a decoder takes "£12" for "ú12".
TEXT_ENCODINGS = ("utf-8", "windows-1252")
# The cache holds copies of data that may be private, so only its owner may enter it.
PRIVATE_FOLDER = 0o700

_MARKED_ENCODINGS = ("utf-16le", "utf-16be", "utf-32le", "utf-32be")
_FORMULA_STARTS = ("=", "+", "-", "@")
_SIGNED_NUMBER = re.compile(r"[-+](?:[0-9]+[.,]?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_launched_run_numbers = itertools.count(1)


def read_text(path: Path, limit: int = MAX_SETTINGS_BYTES) -> str:
    """Read a whole text file in UTF-8, UTF-16 or Windows-1252. For large files there is `data.lines.read_lines`.

    Args:
        path: The file.
        limit: The largest size to accept, in bytes.

    Returns:
        The text without its byte-order mark, and with every kind of line ending turned into a newline.

    Raises:
        UsageError: The file cannot be read, is too large or is not text.
    """
    from bs4 import UnicodeDammit

    too_large = UsageError(f"{path} is larger than the limit of {limit >> 20} MB")
    try:
        size = path.stat().st_size
        if size > limit:
            raise too_large
        with path.open("rb") as file:
            # A pipe has no size.
            raw = file.read(size or limit + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    if len(raw) > limit:
        raise too_large
    if raw in (b"", codecs.BOM_UTF8):
        return ""

    decoded = UnicodeDammit(raw, user_encodings=TEXT_ENCODINGS)
    text = decoded.unicode_markup or ""
    if decoded.original_encoding not in (*TEXT_ENCODINGS, *_MARKED_ENCODINGS) or "\0" in text:
        raise UsageError(f"{path} is not text; save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_json(path: Path) -> dict[str, Any]:
    """Read a file that holds one JSON object, and raise a `UsageError` if it does not."""
    try:
        value = json.loads(read_text(path, limit=MAX_JSON_BYTES))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is damaged: {error}") from error
    if not isinstance(value, dict):
        raise UsageError(f"{path} is damaged: it should hold a JSON object")
    return value


def read_json_as(path: Path, kind: type[T]) -> T:
    """Read a JSON object into a dataclass, and raise a `UsageError` if a field is missing or of another type."""
    import pydantic

    try:
        return pydantic.TypeAdapter(kind).validate_python(read_json(path))
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        raise UsageError(f"{path} is damaged: {'.'.join(map(str, problem['loc']))}: {problem['msg']}") from None


@contextlib.contextmanager
def written_aside(path: Path) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, which becomes `path` once it is whole and on disk.

    Example:
        >>> with written_aside(Path("run/mask.png")) as scratch:
        ...     image.save(scratch)
    """
    scratch = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        yield scratch
        with scratch.open("rb") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text. Readers see the old file or the new one, never a part."""
    with written_aside(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Mapping[str, Any]) -> None:
    """Write a JSON object, in the manner of `write_text`."""
    write_text(path, json.dumps(value, indent=1) + "\n")


def spreadsheet_text(text: str) -> str:
    """Return `text` as a CSV cell that no spreadsheet takes for a formula. A number such as `-1` is none."""
    if _SIGNED_NUMBER.fullmatch(text):
        return text
    if text.lstrip().startswith(_FORMULA_STARTS) or text.startswith(("\t", "\r")):
        return f"'{text}"
    return text


def remove_partial_files(folder: Path, name: str = "*") -> None:
    """Delete what `written_aside` left when its process was killed. The caller holds the lock that writers take."""
    for leftover in folder.glob(f".partial-*-{name}"):
        leftover.unlink(missing_ok=True)


@contextlib.contextmanager
def locked(cache_dir: Path, name: str) -> Iterator[None]:
    """Let one process at a time into the block, among those that use the same folder and name.

    The system releases the lock when its holder dies, so a killed rank blocks nobody.
    """
    import filelock

    path = cache_dir / f"{name}.lock"
    try:
        _make_cache_folder(cache_dir)
        path.touch()
    except OSError as error:
        raise UsageError(f"cannot write to {cache_dir}: {error.strerror}; choose another --cache_dir") from error
    with filelock.FileLock(path):
        yield


def _make_cache_folder(folder: Path) -> None:
    if not folder.parent.exists():
        _make_cache_folder(folder.parent)
    folder.mkdir(mode=PRIVATE_FOLDER, exist_ok=True)
    if folder == default_cache_dir() and folder.stat().st_uid == os.getuid():
        folder.chmod(PRIVATE_FOLDER)  # it may have been made with the usual permissions


def require_space(path: Path, size: int) -> None:
    """Raise OSError unless a file of `size` bytes fits at `path`. The scratch file that shows it is removed."""
    try:
        with path.open("wb") as file:
            os.posix_fallocate(file.fileno(), 0, size)
    finally:
        path.unlink(missing_ok=True)


def default_cache_dir() -> Path:
    """Return the folder that is used without `--cache_dir`."""
    user_cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(user_cache).expanduser() / "tf-examples"


def run_stamp() -> str:
    """Return the present time as it appears in the name of a run folder."""
    return time.strftime("%Y%m%d-%H%M%S")


def launched_run_path(model: str) -> Path | None:
    """Return the default run folder under `launch`, or None if this process was not started by `launch`.

    The folder is the same after a restart. Where a script trains several times, its later runs are numbered.
    """
    stamp = os.environ.get(RUN_STAMP_VARIABLE)
    if not stamp:
        return None
    number = next(_launched_run_numbers)
    if number > 1:
        stamp = f"{stamp}-{number}"
    return Path("runs", _run_name(model, stamp))


def new_run_path(model: str) -> Path:
    """Create and return `runs/<model>-<time>`, which is numbered if two runs start in the same second."""
    name = _run_name(model, run_stamp())
    path = Path("runs", name)
    attempt = 1
    while True:
        try:
            path.mkdir(parents=True)
            return path
        except FileExistsError:
            attempt += 1
            path = Path("runs", f"{name}-{attempt}")
        except OSError as error:
            raise UsageError(f"cannot create {path}: {error.strerror}; choose another --model_dir") from error


def _run_name(model: str, stamp: str) -> str:
    # A user's own model is given as `module:function`.
    function_name = model.rpartition(":")[2]
    safe_name = re.sub(r"\W+", "_", function_name).strip("_")
    safe_stamp = stamp.replace("/", "_")
    return f"{safe_name}-{safe_stamp}"
