"""The cases of benchmarks/reader_growth.py. Each module of this folder lists its own in `CASES`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Case:
    """One reader, and the data that it is measured on.

    Attributes:
        name: What the report calls it.
        write: `write(folder, size)` fills an empty folder with data of that size, such as a number of rows.
        read: `read(folder, cache_dir)` reads all that `write` made. The cache folder is empty.
        usual_size: The smaller of the two sizes that are measured.

    Example:
        >>> CASES = [Case("tables: CSV", write_csv, read_table, usual_size=5_000)]
    """

    name: str
    write: Callable[[Path, int], object]
    read: Callable[[Path, Path], object]
    usual_size: int
