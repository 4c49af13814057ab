"""The cache is private, notices every change of its inputs, and mends itself."""

import os
import stat
import time
from pathlib import Path

import numpy as np
import pytest

from tf_examples import RunError
from tf_examples.data import cache
from tf_examples.files import default_cache_dir, locked


@pytest.mark.parametrize("most_files_hashed", [0, 256], ids=["by_inode", "by_content"])
def test_a_file_with_the_same_size_and_time_but_other_content_has_another_stamp(most_files_hashed, monkeypatch):
    monkeypatch.setattr(cache, "_MOST_FILES_HASHED", most_files_hashed)
    path = Path("labels.csv")
    path.write_text("aa,bb")
    before, first = path.stat(), cache.stamp([path])
    assert cache.stamp([path]) == first
    time.sleep(0.02)  # a file system's clock is coarse
    path.write_text("bb,aa")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert cache.stamp([path]) != first


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("")], ids=["deleted", "emptied"])
def test_a_folder_that_lost_a_file_is_built_again(damage):
    builds = []

    def build(folder):
        builds.append(folder)
        (folder / "inner").mkdir()
        (folder / "inner/rows").write_text("rows")

    folder = cache.cached_folder(Path("cache"), "entry", build)
    assert cache.cached_folder(Path("cache"), "entry", build) == folder and len(builds) == 1
    damage(folder / "inner/rows")
    assert (cache.cached_folder(Path("cache"), "entry", build) / "inner/rows").read_text() == "rows"


def test_a_failed_write_is_named_and_leaves_nothing():
    def build(folder):
        Path("/dev/full").write_text("rows")

    with pytest.raises(RunError, match=r"could not build cache/entry.*No space left on device"):
        cache.cached_folder(Path("cache"), "entry", build)
    assert [path.name for path in Path("cache").iterdir()] == ["entry.lock"]


def test_others_cannot_read_what_is_cached(monkeypatch):
    def is_private(path):
        return not stat.S_IMODE(path.stat().st_mode) & 0o077

    shared = Path("shared")
    shared.mkdir(mode=0o755)
    cache.cached_arrays(shared, "arrays", lambda: {"x": np.zeros(1)})
    assert is_private(cache.cached_folder(shared, "folder", lambda _: None)) and is_private(shared / "arrays.npz")
    assert not is_private(shared)

    monkeypatch.setenv("XDG_CACHE_HOME", str(Path.cwd()))
    default_cache_dir().mkdir(mode=0o755)
    with locked(default_cache_dir(), "entry"):
        assert is_private(default_cache_dir())
