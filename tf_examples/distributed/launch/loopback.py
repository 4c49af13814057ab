"""Keeps mpirun's own sockets on loopback in a job on one host.

mpirun listens on every interface whatever its options say: they only choose which addresses it tells others about. So
it is started with a small library, `csrc/loopback.c`, that changes the address of such a socket before it is bound.
"""

from __future__ import annotations

import hashlib
import os
import platform
import re
import shlex
import subprocess
import tempfile
from pathlib import Path

from tf_examples.distributed.world import OPEN_PORTS_VARIABLE
from tf_examples.errors import UsageError
from tf_examples.files import default_cache_dir

_SOURCE = Path(__file__).parent / "csrc" / "loopback.c"
_LIBRARY_PREFIX = "tf-examples-loopback-"
_PRELOAD = "LD_PRELOAD"
# The loader splits its list of libraries at these.
_SEPARATORS = r"[:\s]+"


def loopback_environment(preloaded: str | None = None) -> dict[str, str]:
    """Returns the variables under which a program listens on loopback only. The library is built on first use.

    Args:
        preloaded: Other libraries to keep in LD_PRELOAD. Default: those of this process.
    """
    try:
        library = _build_library()
    except (OSError, subprocess.CalledProcessError) as error:
        raise UsageError(
            f"mpirun listens on every interface, and the library that prevents it could not be built ({error}). "
            f"Install g++, or use --via=local, or on a network that you trust add --env={OPEN_PORTS_VARIABLE}=1"
        ) from error
    others = preloaded or os.environ.get(_PRELOAD, "")
    return {_PRELOAD: f"{library}:{others}".rstrip(":")}


def stop_preloading() -> None:
    """Takes the library out of this process's environment, so that a rank's own program may listen where it likes."""
    libraries = re.split(_SEPARATORS, os.environ.pop(_PRELOAD, ""))
    others = [library for library in libraries if library and _LIBRARY_PREFIX not in library]
    if others:
        os.environ[_PRELOAD] = ":".join(others)


def _build_library() -> Path:
    version = hashlib.sha256(_SOURCE.read_bytes()).hexdigest()[:16]
    name = f"{_LIBRARY_PREFIX}{platform.machine()}-{version}.so"
    library = default_cache_dir().absolute() / name
    if re.search(_SEPARATORS, str(library)):
        raise OSError(f"its path {library} holds a space or a colon; XDG_CACHE_HOME moves it")
    if not library.exists():
        library.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        compiler = shlex.split(os.environ.get("CXX") or "c++")
        # Built aside and renamed, because several jobs may start at once.
        with tempfile.TemporaryDirectory(dir=library.parent) as scratch:
            built = Path(scratch, name)
            command = [*compiler, "-x", "c", "-shared", "-fPIC", "-O1", str(_SOURCE), "-o", str(built)]
            subprocess.run(command, capture_output=True, check=True)
            built.replace(library)
    return library
