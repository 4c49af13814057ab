"""The released source, from git, and the places where its results are kept."""

import subprocess
import tarfile
from pathlib import Path

RELEASED = "dd7b332"
HERE = Path(__file__).absolute().parent
GOLDEN = HERE / "golden.json"
# What stored runs score, and how they go on, where a fault in the making of their examples has been corrected since.
CORRECTED = HERE / "corrected.json"
ARCHIVES = HERE / "archives"


def has_commit(commit):
    question = ["git", "cat-file", "-e", f"{commit}^{{commit}}"]
    return subprocess.run(question, cwd=HERE, capture_output=True).returncode == 0


def unpack(commit, folder):
    """Write the files of a commit into a folder."""
    archive = subprocess.run(["git", "archive", commit], cwd=HERE.parent.parent, capture_output=True, check=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)


def unpack_run(case_name, folder):
    """Write a case's stored run, and what was recorded with it, into a folder."""
    with tarfile.open(ARCHIVES / f"{case_name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
