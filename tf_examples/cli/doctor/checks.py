"""What this machine can do. TensorFlow is only ever imported in a child process, `probe.py`, which may crash."""

from __future__ import annotations

import functools
import json
import platform
import signal
import subprocess
import sys
from dataclasses import dataclass, field
from typing import Literal

from tf_examples import __version__
from tf_examples.distributed.devices import KINDS
from tf_examples.distributed.devices.base import installed_version
from tf_examples.distributed.launch.mpirun import find_mpirun, version_of
from tf_examples.distributed.strategies import has_horovod
from tf_examples.distributed.topology import allowed_cpus, physical_cores, processor_features

_PROBE_SECONDS = 600
_NOTABLE_FEATURES = ("avx2", "fma", "avx512f", "avx512_bf16", "avx512_fp16", "amx_bf16", "asimd", "sve", "bf16")
_NOTABLE_PACKAGES = (
    "tensorflow",
    "tensorflow-cpu",
    "keras",
    "intel-extension-for-tensorflow",
    "habana-tensorflow",
    "intel-optimization-for-horovod",
    "habana-horovod",
)
# For words in the error of a failed import, what mends it.
_IMPORT_FIXES = {
    "libimf": "Intel's XPU plug-in needs oneAPI on LD_LIBRARY_PATH: activate the environment of `launch/env.sh xpu`",
    "libze_loader": "Intel's XPU plug-in needs Level Zero: install libze1",
    "Native API failed": "Intel's XPU plug-in finds no OpenCL device: activate the environment of `launch/env.sh xpu`",
    "SIGILL": "this TensorFlow needs AVX, which this processor or virtual machine lacks",
    "No module named": "install the project's dependencies, in a checkout: pip install .",
    "Keras": "do as the message says",
    "KERAS": "do as the message says",
}


@dataclass(frozen=True)
class Finding:
    """One line of the doctor's report. The status "absent" is for something optional."""

    status: Literal["ok", "absent", "PROBLEM"]
    name: str
    detail: str
    fix: str = ""


@dataclass(frozen=True)
class ProbeReport:
    """What the child process found before it ended. What it did not get to keeps its default.

    Attributes:
        ran_on: The device on which a test op ran.
        cards: How many devices of that kind TensorFlow lists.
        threads: The size of TensorFlow's thread pool.
        kernels: For each native library, why it is not in use. The text is empty if it is.
        horovod: Horovod's version and back ends.
        crash: How the child ended, if that was badly.
    """

    ran_on: str | None = None
    cards: int = 0
    threads: str | None = None
    kernels: dict[str, str] = field(default_factory=dict)
    horovod: str | None = None
    crash: str = ""


def run_checks(device: str) -> list[Finding]:
    """Returns all findings. If `device`, the value of `--device`, names a card, its absence is a problem."""
    cpu_report = _probe("cpu")
    cards = [name for name in KINDS if name != "cpu"]
    return [
        Finding("ok", "tf-examples", f"{__version__}, Python {platform.python_version()} at {sys.executable}"),
        _check_processor(),
        _check_packages(),
        _check_tensorflow(cpu_report),
        *_check_kernels(cpu_report),
        *[_check_card(name, required=name == device) for name in cards],
        _check_mpi(),
        _check_horovod(cpu_report),
    ]


@functools.cache
def _probe(device: str) -> ProbeReport:
    command = [sys.executable, "-m", "tf_examples.cli.doctor.probe", device]
    try:
        finished = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_PROBE_SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        return ProbeReport(crash=f"no answer in {_PROBE_SECONDS} s")
    found = {}
    for line in finished.stdout.splitlines():
        # Plug-ins print lines of their own.
        if line.startswith('{"'):
            found.update(json.loads(line))
    return ProbeReport(**found, crash=_describe_crash(finished))


def _describe_crash(finished: subprocess.CompletedProcess[str]) -> str:
    if finished.returncode == 0:
        return ""
    lines = finished.stderr.strip().splitlines()
    last_words = lines[-1].strip() if lines else ""
    if finished.returncode > 0:
        return last_words
    return f"killed by {signal.Signals(-finished.returncode).name} {last_words}".strip()


def _check_processor() -> Finding:
    cpus = allowed_cpus()
    features = processor_features()
    notable = " ".join(feature for feature in _NOTABLE_FEATURES if feature in features) or "no vector features listed"
    detail = f"{platform.machine()}, {len(physical_cores(cpus))} cores, {len(cpus)} threads; {notable}"
    return Finding("ok", "processor", detail)


def _check_packages() -> Finding:
    versions = {name: installed_version(name) for name in _NOTABLE_PACKAGES}
    installed = [f"{name} {version}" for name, version in versions.items() if version]
    return Finding("ok", "packages", ", ".join(installed) or "no TensorFlow")


def _check_tensorflow(report: ProbeReport) -> Finding:
    if report.ran_on:
        return Finding("ok", "cpu", f"a test op ran on {report.ran_on}, with {report.threads} threads")
    known_fixes = [fix for words, fix in _IMPORT_FIXES.items() if words in report.crash]
    fix = known_fixes[0] if known_fixes else "build a clean environment: launch/env.sh cpu"
    return Finding("PROBLEM", "tensorflow", f"does not start: {report.crash}", fix)


def _check_kernels(report: ProbeReport) -> list[Finding]:
    findings = []
    for library, problem in report.kernels.items():
        if problem:
            detail = f"{library}: TensorFlow's own ops are in use, because {problem}"
            findings.append(Finding("absent", "kernels", detail, "install g++"))
        else:
            findings.append(Finding("ok", "kernels", f"{library}: native code is in use"))
    return findings


def _check_card(name: str, required: bool) -> Finding:
    problem = KINDS[name]().problem()
    if problem:
        detail, _, fix = problem.partition("; ")
        return Finding("PROBLEM" if required else "absent", name, detail, fix)
    report = _probe(name)
    if report.ran_on:
        return Finding("ok", name, f"{report.cards} visible; a test op ran on {report.ran_on}")
    fix = f"`launch/env.sh {name}` builds an environment with matching libraries; check the driver's version too"
    return Finding("PROBLEM", name, f"the driver is there, but: {report.crash}", fix)


def _check_mpi() -> Finding:
    mpirun = find_mpirun()
    if mpirun is None:
        return Finding("absent", "mpi", "no mpirun; `launch` works without it", "pip install '.[mpi]'")
    return Finding("ok", "mpi", f"{version_of(mpirun)} at {mpirun}")


def _check_horovod(report: ProbeReport) -> Finding:
    fix = "tf-examples install horovod"
    if not has_horovod():
        return Finding("absent", "horovod", "not installed; multi_worker works without it", fix)
    if installed_version("habana-horovod"):
        fix = "launch/env.sh hpu"
        if KINDS["hpu"]().problem():
            return Finding("absent", "horovod", "installed, and untested while there is no Gaudi")
        report = _probe("hpu")
    if report.horovod:
        return Finding("ok", "horovod", report.horovod)
    if not report.ran_on:
        return Finding("absent", "horovod", "installed, and untested while TensorFlow does not start")
    return Finding("PROBLEM", "horovod", f"does not load: {report.crash}", fix)
