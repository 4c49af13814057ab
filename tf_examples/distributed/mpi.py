"""Tells Open MPI 4, Open MPI 5 and Intel MPI apart, and whether Horovod can join the ranks that one of them started.

A library that meets another MPI's launcher does not report that. It crashes, or it takes each rank for a job of its
own. So the two are compared before the library is loaded.
"""

from __future__ import annotations

import importlib.util
import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tf_examples.distributed.world import World

OPEN_MPI_4 = "openmpi4"
OPEN_MPI_5 = "openmpi5"
INTEL_MPI = "intel"
TITLES = {OPEN_MPI_4: "Open MPI 4", OPEN_MPI_5: "Open MPI 5", INTEL_MPI: "Intel MPI"}

# What programs link against. Intel MPI shares its name with MPICH.
LIBRARY_NAMES = {OPEN_MPI_4: "libmpi.so.40", OPEN_MPI_5: "libmpi.so.40", INTEL_MPI: "libmpi.so.12"}
# The value of `srun --mpi` through which each library learns about the other ranks.
SLURM_PLUGINS = {OPEN_MPI_4: "pmix", OPEN_MPI_5: "pmix", INTEL_MPI: "pmi2"}
# On plain Ethernet, Intel MPI takes libfabric's provider for shared memory even between hosts, and crashes.
INTEL_BETWEEN_HOSTS = {"FI_PROVIDER": "^shm"}


@dataclass(frozen=True)
class Library:
    """An MPI library: one of the keys of `TITLES`, and the file."""

    flavour: str
    path: Path


def flavour_of_version(version: str) -> str | None:
    """Returns the MPI whose mpirun printed `version`, or None if it is another one.

    Example:
        flavour_of_version("mpirun (Open MPI) 5.0.7")  # OPEN_MPI_5
    """
    if "Intel" in version:
        return INTEL_MPI
    open_mpi = re.search(r"\((?:Open MPI|OpenRTE)\) (\d+)", version)
    if open_mpi is None:
        return None
    return OPEN_MPI_5 if int(open_mpi[1]) >= 5 else OPEN_MPI_4


def horovod_library() -> Library | None:
    """Returns the MPI library that Horovod would load in this process, or None if that cannot be told."""
    package = importlib.util.find_spec("horovod")
    if package is None or package.origin is None or not shutil.which("ldd"):
        return None
    for extension in Path(package.origin).parent.glob("tensorflow/mpi_lib*.so"):
        listing = subprocess.run(["ldd", extension], capture_output=True, text=True, check=False).stdout
        return library_in(listing)
    return None


def library_in(listing: str) -> Library | None:
    """Finds the MPI library in what `ldd` printed."""
    paths = dict(re.findall(r"(\S+) => (/.*) \(0x", listing))
    if LIBRARY_NAMES[INTEL_MPI] in paths:
        return Library(INTEL_MPI, Path(paths[LIBRARY_NAMES[INTEL_MPI]]))
    if LIBRARY_NAMES[OPEN_MPI_4] not in paths:
        return None
    # Both releases have the same file name. Version 5 dropped this runtime.
    flavour = OPEN_MPI_4 if "libopen-rte" in listing else OPEN_MPI_5
    return Library(flavour, Path(paths[LIBRARY_NAMES[OPEN_MPI_4]]))


def horovod_problem(world: World, env: Mapping[str, str] = os.environ) -> str | None:
    """Returns "why Horovod cannot join these ranks; the fix", or None. This does not import Horovod.

    Args:
        world: This process's place in the job.
        env: The variables that the launcher set.
    """
    if not (world.uses_mpirun or world.launcher == "slurm"):
        return None
    library = horovod_library()
    if library is None:
        return None
    uses = f"Horovod uses {TITLES[library.flavour]} ({library.path})"
    if world.launcher == "slurm":
        if _understands_srun(library, env):
            return None
        plugin = SLURM_PLUGINS[library.flavour]
        return f"{uses}, which needs `srun --mpi={plugin}`; give `tf-examples launch` --mpi={library.flavour}"

    launcher = _flavour_of_mpirun(world, env)
    if launcher == library.flavour:
        return None
    return (
        f"{uses}, but {TITLES[launcher]} started the ranks; use that MPI's own mpirun, or rebuild Horovod with "
        "`tf-examples install horovod --force`, or use --strategy=multi_worker"
    )


def _flavour_of_mpirun(world: World, env: Mapping[str, str]) -> str:
    if world.launcher == "intelmpi":
        return INTEL_MPI
    return OPEN_MPI_5 if "PRTE_LAUNCHED" in env else OPEN_MPI_4


def _understands_srun(library: Library, env: Mapping[str, str]) -> bool:
    """srun offers one of two protocols, PMIx or the older PMI, or neither."""
    offers_pmix = "PMIX_RANK" in env
    offers_pmi = "PMI_RANK" in env
    if library.flavour == INTEL_MPI:
        return offers_pmi or (offers_pmix and "I_MPI_PMI_LIBRARY" in env)
    # A cluster's own build of Open MPI 4 may have a component for Slurm's PMI.
    return offers_pmix or (offers_pmi and any(library.path.resolve().parent.glob("openmpi*/**/mca_pmix_s[12].so")))
