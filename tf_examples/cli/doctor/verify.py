"""Certifies a device and a rank count: a few training steps there must give one CPU process's weights."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from tf_examples.cli.launch import program_of
from tf_examples.config.options import Options
from tf_examples.console import say
from tf_examples.distributed.launch.job import Job
from tf_examples.distributed.launch.scaling import processes_for, results_of
from tf_examples.distributed.world import discover
from tf_examples.errors import RunError, UsageError

_STEPS = 5
# The difference allowed, as a share of how far training moved the weights. A missing average gives about 1.
_TOLERANCES = {"fp32": 0.01, "bf16": 0.3, "fp16": 0.15}


def verify(options: Options, ranks: int) -> dict[str, Any]:
    if discover().size > 1:
        raise UsageError("doctor --verify starts the ranks itself: use --np, not mpirun")
    dtype = options.dtype or "fp32"
    batch = max(48, ranks * (options.num_devices or 1))
    common = ["train", "--model=cifar_cnn", "--recipe=tiny", "--dataset=digits", "--deterministic", f"--dtype={dtype}"]
    common += [f"--batch_size={batch}", f"--steps={_STEPS}", "--checkpoint_steps=1", f"--set=keep_checkpoints={_STEPS}"]
    chosen = [f"--device={options.device}", f"--strategy={options.strategy}", f"--jit={options.jit}"]
    chosen += [f"--num_devices={options.num_devices}"] if options.num_devices else []
    # Horovod is the only way to several XPUs, and it needs mpirun.
    chosen += ["--strategy=horovod"] if (options.device, options.strategy) == ("xpu", "auto") and ranks > 1 else []

    with tempfile.TemporaryDirectory() as scratch:
        say("training on the chosen device")
        job = Job(ranks, program_of([*common, *chosen, f"--model_dir={scratch}/chosen"]))
        try:
            (result,) = results_of(job, processes_for(job))
        except RunError as error:
            return {"passed": False, "summary": f"FAIL: {error}"}
        say("training on one CPU process")
        job = Job(1, program_of([*common, "--device=cpu", f"--model_dir={scratch}/cpu"]))
        results_of(job, processes_for(job))
        early, expected = _weights(Path(scratch, "cpu"), 1), _weights(Path(scratch, "cpu"), _STEPS)
        difference = float(np.linalg.norm(_weights(Path(scratch, "chosen"), _STEPS) - expected))
    share, allowed = difference / float(np.linalg.norm(expected - early)), _TOLERANCES[dtype]
    passed = share <= allowed
    setup = f"{result['world_size']} x {result['device']}, {result['strategy']}, {dtype}"
    summary = (
        f"{'pass' if passed else 'FAIL'}: {setup}: after {_STEPS} steps the weights differ from one CPU process's "
        f"by {share:.1e} of their movement (allowed: {allowed:g})"
    )
    return {"passed": passed, "summary": summary, "difference": share, "allowed": allowed}


def _weights(run: Path, step: int) -> np.ndarray:
    (path,) = run.glob(f"checkpoints/step-*0{step}.safetensors")
    arrays = load_file(path)
    return np.concatenate([arrays[name].ravel() for name in sorted(arrays) if name.startswith("model/")])
