"""Chooses the reader of a file format."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tf_examples.registry import READERS

# The kind of reader that serves any task which takes data from Python.
EXAMPLES = "examples"


@dataclass(frozen=True)
class Reader:
    """One file format.

    Attributes:
        recognizes: Whether a file or folder is in this format. It must be quick, and false for every other format.
        read: Reads it. All readers of one kind take the same arguments and return the same type.
    """

    recognizes: Callable[[Path], bool]
    read: Callable[..., Any]


def readers_of(kind: str) -> Iterable[Reader]:
    """Return the registered readers of one kind of data, such as `labelled_images`. Those of plug-ins come first."""
    return [entry.implementation for entry in READERS.entries(kind)]


def find_reader(kind: str, path: Path) -> Reader | None:
    """Return the first reader of `kind` that recognises `path`, or None."""
    for reader in readers_of(kind):
        if reader.recognizes(path):
            return reader
    return None
