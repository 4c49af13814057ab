"""Compiles C++ ops on first use, against the installed TensorFlow and for this processor."""

from __future__ import annotations

import functools
import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable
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

# An op can be registered only once in a process, whichever cache it came from.
_loaded: dict[str, Any] = {}


@dataclass(frozen=True)
class Target:
    """Where a model will run."""

    on_cpu: bool
    cache_dir: Path


@dataclass(frozen=True)
class FastPath:
    # For the run's plan.
    name: str
    call: Callable[..., Any]


class Unavailable(Exception):
    """The op cannot be built here, for the reason in the message."""


@functools.cache
def compiler() -> list[str] | None:
    for command in filter(None, [os.environ.get("CXX"), "g++", "clang++", "c++"]):
        words = shlex.split(command)
        if shutil.which(words[0]):
            return words
        if command == os.environ.get("CXX"):
            break
    return None


def build(name: str, cache_dir: Path) -> Path:
    """The library made from `csrc/<name>.cc`. Ranks that start together compile it once."""
    source = SOURCES / f"{name}.cc"
    tune = ["-march=native", "-mprefer-vector-width=512"] if platform.machine() == "x86_64" else ["-mcpu=native"]
    flags = ["-shared", "-fPIC", "-O3", "-DNDEBUG", "-ffp-contract=fast", "-fno-math-errno", "-fno-trapping-math", "-w"]
    flags += [*tune, *shlex.split(os.environ.get(FLAGS_VARIABLE, ""))]
    identity = repr((tf.__version__, tf.__git_version__, platform.machine(), sorted(processor_features()), flags))
    contents = _with_includes(source)
    path = cache_dir / "kernels" / f"{name}-{hashlib.sha256(identity.encode() + contents).hexdigest()[:16]}.so"
    if path.exists():
        return path
    if not (command := compiler()):
        raise Unavailable("no C++ compiler was found")
    try:
        with locked(path.parent, path.stem):
            if not path.exists():
                say(f"compiling the {name} kernels for this processor, once")
                remove_partial_files(path.parent, path.name)
                with written_aside(path) as scratch:
                    tensorflow = [*tf.sysconfig.get_compile_flags(), *tf.sysconfig.get_link_flags()]
                    _compile([*command, *flags, str(source), "-o", str(scratch), *tensorflow])
    except (OSError, UsageError) as error:
        raise Unavailable(str(error)) from error
    return path


def _with_includes(path: Path) -> bytes:
    text = path.read_bytes()
    return text + b"".join(_with_includes(SOURCES / name) for name in re.findall(r'#include "(\w+\.h)"', text.decode()))


def _compile(command: list[str]) -> None:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        lines = done.stderr.strip().splitlines() or [f"status {done.returncode}"]
        raise Unavailable(f"{command[0]} failed: {next((line for line in lines if 'error' in line), lines[-1])}")


def load(name: str, target: Target) -> Any | None:
    """The ops of library `name`, or None where TensorFlow's own ops have to do."""
    if not target.on_cpu or os.environ.get(SWITCH_VARIABLE) == "off":
        return None
    if name not in _loaded:
        try:
            _loaded[name] = tf.load_op_library(str(build(name, target.cache_dir)))
        except (Unavailable, tf.errors.OpError) as error:
            warn(f"the {name} kernels are not in use, so training is slower: {error}")
            _loaded[name] = None
    return _loaded[name]


def loaded(name: str) -> Any:
    """The ops that `load` returned, for gradient functions."""
    return _loaded[name]
