"""Compiles the C++ ops on first use, against the installed TensorFlow and for this processor."""

from __future__ import annotations

import functools
import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tensorflow as tf

from tf_examples.console import say, warn
from tf_examples.distributed.topology import processor_features
from tf_examples.errors import UsageError
from tf_examples.files import locked, remove_partial_files, written_aside

SOURCES = Path(__file__).parent / "csrc"
# Each is made from its own `.cc` file in SOURCES.
LIBRARIES = ("convnet", "dense", "fields")
# Set to `off` to use TensorFlow's own ops only.
SWITCH_VARIABLE = "TF_EXAMPLES_KERNELS"
# Further compiler flags.
FLAGS_VARIABLE = "TF_EXAMPLES_KERNEL_FLAGS"

_COMPILERS = ("g++", "clang++", "c++")
_FLAGS = ("-shared", "-fPIC", "-O3", "-DNDEBUG", "-ffp-contract=fast", "-fno-math-errno", "-fno-trapping-math", "-w")
_OWN_INCLUDE = re.compile(r'#include "(\w+\.h)"')

# A library's ops, as TensorFlow loads them: the op `ExamplesGelu` is the function `examples_gelu`.
Ops = Any

# An op can be registered only once in a process, whichever cache it came from. None means that loading failed.
_loaded: dict[str, Ops | None] = {}


@dataclass(frozen=True)
class Target:
    """Where a model will run.

    Attributes:
        on_cpu: Whether it runs on the processor. The native ops run nowhere else.
        cache_dir: Where compiled libraries are kept.
        has_native_ops: False asks for paths that are made of TensorFlow's own ops.
    """

    on_cpu: bool
    cache_dir: Path
    has_native_ops: bool = True


class Unavailable(Exception):
    """A library cannot be built here, for the reason in the message."""


def load(name: str, target: Target) -> Ops | None:
    """Load a library of ops, and compile it first if need be. A failure is a warning, which is given once.

    Args:
        name: One of `LIBRARIES`.
        target: Where the ops would run.

    Returns:
        The ops, or None where TensorFlow's own ops have to do.

    Example:
        >>> ops = load("dense", Target(on_cpu=True, cache_dir=default_cache_dir()))
        >>> ops.examples_gelu(x, approximate=False)
    """
    if not is_wanted(target):
        return None
    if name not in _loaded:
        try:
            _loaded[name] = tf.load_op_library(str(build(name, target.cache_dir)))
        except (Unavailable, tf.errors.OpError) as error:
            warn(f"the {name} kernels are not in use, so training is slower: {error}")
            _loaded[name] = None
    return _loaded[name]


def is_wanted(target: Target) -> bool:
    """Return whether native ops may run there. This compiles nothing."""
    return target.on_cpu and target.has_native_ops and os.environ.get(SWITCH_VARIABLE) != "off"


def storable(x: tf.Tensor) -> tf.Tensor:
    """Return x in a type that the ops without a product read and write, which is bfloat16 or float32."""
    return x if x.dtype == tf.bfloat16 else tf.cast(x, tf.float32)


def is_loaded(name: str) -> bool:
    """Return whether `load` has returned a library's ops. This is for paths that are not worth compiling it for."""
    return _loaded.get(name) is not None


def loaded(name: str) -> Ops:
    """Return the ops that `load` returned earlier. This is for gradient functions, which have no `Target`."""
    return _loaded[name]


@functools.cache
def compiler() -> list[str] | None:
    """Return the command that runs the C++ compiler, or None. If `CXX` is set, no other compiler is tried."""
    chosen = os.environ.get("CXX")
    candidates = [chosen] if chosen else list(_COMPILERS)
    for candidate in candidates:
        command = shlex.split(candidate)
        if shutil.which(command[0]):
            return command
    return None


def build(name: str, cache_dir: Path) -> Path:
    """Return the path of the library made from `csrc/<name>.cc`. Ranks that start together compile it once.

    Raises:
        Unavailable: If it is not in the cache, and cannot be compiled.
    """
    source = SOURCES / f"{name}.cc"
    flags = _compiler_flags()
    library = cache_dir / "kernels" / f"{name}-{_fingerprint(source, flags)}.so"
    if library.exists():
        return library
    command = compiler()
    if not command:
        raise Unavailable("no C++ compiler was found")
    try:
        with locked(library.parent, library.stem):
            # Another rank may have made it while this one waited for the lock.
            if not library.exists():
                say(f"compiling the {name} kernels for this processor, once")
                _compile([*command, *flags], source, library)
    except (OSError, UsageError) as error:
        raise Unavailable(str(error)) from error
    return library


def _compiler_flags() -> list[str]:
    is_x86 = platform.machine() == "x86_64"
    for_this_processor = ["-march=native", "-mprefer-vector-width=512"] if is_x86 else ["-mcpu=native"]
    from_user = shlex.split(os.environ.get(FLAGS_VARIABLE, ""))
    return [*_FLAGS, *for_this_processor, *from_user]


def _fingerprint(source: Path, flags: list[str]) -> str:
    """Changes with anything that the library depends on, so that different machines can share one cache."""
    setting = (tf.__version__, tf.__git_version__, platform.machine(), sorted(processor_features()), flags)
    digest = hashlib.sha256(repr(setting).encode() + _with_includes(source))
    return digest.hexdigest()[:16]


def _with_includes(path: Path) -> bytes:
    text = path.read_bytes()
    headers = _OWN_INCLUDE.findall(text.decode())
    return text + b"".join(_with_includes(SOURCES / header) for header in headers)


def _compile(command: list[str], source: Path, library: Path) -> None:
    tensorflow_flags = [*tf.sysconfig.get_compile_flags(), *tf.sysconfig.get_link_flags()]
    remove_partial_files(library.parent, library.name)
    with written_aside(library) as scratch:
        whole_command = [*command, str(source), "-o", str(scratch), *tensorflow_flags]
        process = subprocess.run(whole_command, capture_output=True, text=True, errors="replace", check=False)
        if process.returncode:
            raise Unavailable(f"{command[0]} failed: {_first_error(process)}")


def _first_error(process: subprocess.CompletedProcess[str]) -> str:
    lines = process.stderr.strip().splitlines()
    for line in lines:
        if "error" in line:
            return line
    return lines[-1] if lines else f"status {process.returncode}"
