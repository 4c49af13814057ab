"""Tunes glibc's memory allocator for training, in which every step asks again for the large tensors of the last."""

from __future__ import annotations

import ctypes
import functools
import mmap
import os
import platform
import resource
from pathlib import Path
from typing import NamedTuple

_OVERCOMMIT_SETTING = Path("/proc/sys/vm/overcommit_memory")
_STRICT_ACCOUNTING = "2"


class _MallocSetting(NamedTuple):
    """A parameter of glibc's `mallopt`, and the two ways in which a user may have set it already."""

    parameter: int
    value: int
    variable: str
    tunable: str


_MALLOC_SETTINGS = (
    _MallocSetting(parameter=-4, value=0, variable="MALLOC_MMAP_MAX_", tunable="glibc.malloc.mmap_max"),
    _MallocSetting(parameter=-1, value=-1, variable="MALLOC_TRIM_THRESHOLD_", tunable="glibc.malloc.trim_threshold"),
    _MallocSetting(parameter=-8, value=1, variable="MALLOC_ARENA_MAX", tunable="glibc.malloc.arena_max"),
)


@functools.cache
def tune_heap() -> None:
    """Stops glibc from returning each large tensor to the kernel, and asks for huge pages. A user's setting wins."""
    library, _version = platform.libc_ver()
    if library != "glibc":
        return
    libc = ctypes.CDLL(None)
    tunables = os.environ.get("GLIBC_TUNABLES", "")
    ours = [each for each in _MALLOC_SETTINGS if each.variable not in os.environ and each.tunable not in tunables]
    for setting in ours:
        libc.mallopt(setting.parameter, setting.value)
    if len(ours) == len(_MALLOC_SETTINGS) and "glibc.malloc.hugetlb" not in tunables and _addresses_are_free():
        _ask_for_huge_pages(libc)


def _addresses_are_free() -> bool:
    """Whether memory that is never touched counts against no limit."""
    limits = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    is_strict = not _OVERCOMMIT_SETTING.is_file() or _OVERCOMMIT_SETTING.read_text().strip() == _STRICT_ACCOUNTING
    return not is_strict and all(limit == resource.RLIM_INFINITY for limit in limits)


def _ask_for_huge_pages(libc: ctypes.CDLL) -> None:
    """They take 512 times fewer page faults to fill, and fewer address translations to read.

    glibc asks for them only if told to before the program starts. So the heap is grown once, without being touched, and
    its addresses are marked.
    """
    size = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE // 2
    libc.malloc.restype = ctypes.c_void_p
    start = libc.malloc(ctypes.c_size_t(size))
    if not start:
        return
    first_page = start - start % mmap.PAGESIZE
    libc.madvise(ctypes.c_void_p(first_page), ctypes.c_size_t(size), mmap.MADV_HUGEPAGE)
    libc.free(ctypes.c_void_p(start))
