"""What this machine can do. TensorFlow is only ever imported in a child process, which may crash."""

from __future__ import annotations

import json
import platform
import signal
import subprocess
import sys
from dataclasses import dataclass
from typing import Any, Literal

from tf_examples import __version__
from tf_examples.distributed.devices import KINDS
from tf_examples.distributed.devices.base import installed_version
from tf_examples.distributed.launch.mpirun import find_mpirun, version_of
from tf_examples.distributed.strategies import has_horovod
from tf_examples.distributed.topology import allowed_cpus, physical_cores, processor_features

_PROBE_SECONDS = 600
_NOTABLE_FEATURES = ("avx2", "fma", "avx512f", "avx512_bf16", "avx512_fp16", "amx_bf16", "asimd", "sve", "bf16")
_PLUGINS = ("intel-extension-for-tensorflow", "habana-tensorflow", "intel-optimization-for-horovod", "habana-horovod")
# Words in an import error -> what mends it.
_IMPORT_FIXES = {
    "libimf": "Intel's XPU plug-in needs oneAPI on LD_LIBRARY_PATH: activate the environment of `launch/env.sh xpu`",
    "SIGILL": "this TensorFlow needs AVX, which this processor or virtual machine lacks",
    "No module named": "install the project's dependencies, in a checkout: pip install .",
    "Keras": "do as the message says",
    "KERAS": "do as the message says",
}


@dataclass(frozen=True)
class Finding:
    # `absent` is for what is optional.
    status: Literal["ok", "absent", "PROBLEM"]
    name: str
    detail: str
    fix: str = ""


def run_checks(device: str) -> list[Finding]:
    cpus, features = allowed_cpus(), processor_features()
    notable = " ".join(feature for feature in _NOTABLE_FEATURES if feature in features) or "no vector features listed"
    findings = [
        Finding("ok", "tf-examples", f"{__version__}, Python {platform.python_version()} at {sys.executable}"),
        Finding(
            "ok",
            "processor",
            f"{platform.machine()}, {len(physical_cores(cpus))} cores, {len(cpus)} threads; {notable}",
        ),
    ]
    packages = [
        f"{name} {version}" for name in ("tensorflow", "keras", *_PLUGINS) if (version := installed_version(name))
    ]
    findings.append(Finding("ok", "packages", ", ".join(packages) or "no TensorFlow"))
    report = _probe("cpu")
    findings += _tensorflow_findings(report)
    findings += [_device_finding(name, required=name == device) for name in KINDS if name != "cpu"]
    if mpirun := find_mpirun():
        findings.append(Finding("ok", "mpi", f"{version_of(mpirun)} at {mpirun}"))
    else:
        findings.append(Finding("absent", "mpi", "no mpirun; `launch` works without it", "pip install '.[mpi]'"))
    return [*findings, _horovod_finding(report)]


def _probe(device: str) -> dict[str, Any]:
    """What the child found before it ended, and under `crash` how it ended if that was badly."""
    command = [sys.executable, "-m", f"{__package__}.probe", device]
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_PROBE_SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        return {"crash": f"no answer in {_PROBE_SECONDS} s"}
    report: dict[str, Any] = {}
    for line in done.stdout.splitlines():
        report |= json.loads(line) if line.startswith('{"') else {}
    if done.returncode:
        death = f"killed by {signal.Signals(-done.returncode).name} " if done.returncode < 0 else ""
        report["crash"] = (death + "".join(done.stderr.strip().splitlines()[-1:])).strip()
    return report


def _tensorflow_findings(report: dict[str, Any]) -> list[Finding]:
    if "ran_on" not in report:
        crash = report.get("crash", "")
        fix = next(
            (fix for word, fix in _IMPORT_FIXES.items() if word in crash),
            "build a clean environment: launch/env.sh cpu",
        )
        return [Finding("PROBLEM", "tensorflow", f"does not start: {crash}", fix)]
    findings = [Finding("ok", "cpu", f"a test op ran on {report['ran_on']}, with {report['threads']} threads")]
    for name, problem in report.get("kernels", {}).items():
        detail = f"{name}: " + (
            f"TensorFlow's own ops are in use, because {problem}" if problem else "native code is in use"
        )
        findings.append(Finding("absent" if problem else "ok", "kernels", detail, "install g++" if problem else ""))
    return findings


def _device_finding(name: str, required: bool) -> Finding:
    if problem := KINDS[name]().problem():
        detail, _, fix = problem.partition("; ")
        return Finding("PROBLEM" if required else "absent", name, detail, fix)
    report = _probe(name)
    if "ran_on" in report:
        return Finding("ok", name, f"{report['cards']} visible; a test op ran on {report['ran_on']}")
    fix = f"`launch/env.sh {name}` builds an environment with matching libraries; check the driver's version too"
    return Finding("PROBLEM", name, f"the driver is there, but: {report.get('crash')}", fix)


def _horovod_finding(report: dict[str, Any]) -> Finding:
    fix = "tf-examples install horovod"
    if not has_horovod():
        return Finding("absent", "horovod", "not installed; multi_worker works without it", fix)
    if "horovod" in report:
        return Finding("ok", "horovod", report["horovod"])
    if "ran_on" not in report:
        return Finding("absent", "horovod", "installed, and untested while TensorFlow does not start")
    return Finding("PROBLEM", "horovod", f"does not load: {report.get('crash')}", fix)
