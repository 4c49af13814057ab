"""Certifies a device and a rank count: a few training steps there must give one CPU process's weights."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from tf_examples.cli.launch.jobs import program_of
from tf_examples.config.options import Options
from tf_examples.console import say
from tf_examples.distributed.launch.job import Job
from tf_examples.distributed.launch.scaling import run_job
from tf_examples.distributed.world import discover
from tf_examples.errors import RunError, UsageError

_STEPS = 5
_BATCH_SIZE = 48
# The difference allowed, as a share of how far training moved the weights. A missing average gives about 1.
_TOLERANCES = {"fp32": 0.01, "bf16": 0.3, "fp16": 0.15}


def verify(options: Options, ranks: int) -> dict[str, Any]:
    """Trains a small model as `options` say and on one CPU process, and compares the weights.

    Args:
        options: The device, strategy, precision and so on to certify.
        ranks: The number of processes to start for it.

    Returns:
        "passed" and a one-line "summary". If both runs ended, also the "difference" and what was "allowed".
    """
    if discover().size > 1:
        raise UsageError("doctor --verify starts the ranks itself: use --np, not mpirun")
    dtype = options.dtype or "fp32"
    train = _training_command(dtype, replicas=ranks * (options.num_devices or 1))

    with tempfile.TemporaryDirectory() as scratch:
        chosen_run = Path(scratch, "chosen")
        cpu_run = Path(scratch, "cpu")
        say("training on the chosen device")
        try:
            result = run_job(Job(ranks, [*train, *_flags_under_test(options, ranks), f"--model_dir={chosen_run}"]))
        except RunError as error:
            return {"passed": False, "summary": f"FAIL: {error}"}
        say("training on one CPU process")
        run_job(Job(1, [*train, "--device=cpu", f"--model_dir={cpu_run}"]))
        difference = _relative_difference(chosen_run, cpu_run)

    allowed = _TOLERANCES[dtype]
    passed = difference <= allowed
    setup = f"{result['world_size']} x {result['device']}, {result['strategy']}, {dtype}"
    summary = (
        f"{'pass' if passed else 'FAIL'}: {setup}: after {_STEPS} steps the weights differ from one CPU process's "
        f"by {difference:.1e} of their movement (allowed: {allowed:g})"
    )
    return {"passed": passed, "summary": summary, "difference": difference, "allowed": allowed}


def _training_command(dtype: str, replicas: int) -> list[str]:
    """What both runs have in common. Each step's checkpoint is kept."""
    return program_of(
        [
            "train",
            "--model=cifar_cnn",
            "--recipe=tiny",
            "--dataset=digits",
            "--deterministic",
            f"--dtype={dtype}",
            f"--batch_size={max(_BATCH_SIZE, replicas)}",
            f"--steps={_STEPS}",
            "--checkpoint_steps=1",
            f"--set=keep_checkpoints={_STEPS}",
        ]
    )


def _flags_under_test(options: Options, ranks: int) -> list[str]:
    strategy = options.strategy
    if options.device == "xpu" and strategy == "auto" and ranks > 1:
        # Horovod is the only way to several XPUs, and naming it gets the job started with mpirun.
        strategy = "horovod"
    flags = [f"--device={options.device}", f"--strategy={strategy}", f"--jit={options.jit}"]
    if options.num_devices:
        flags.append(f"--num_devices={options.num_devices}")
    return flags


def _relative_difference(run: Path, reference_run: Path) -> float:
    """How far apart the two runs end, as a share of how far the reference moved after its first step."""
    expected = _weights(reference_run, _STEPS)
    movement = np.linalg.norm(expected - _weights(reference_run, 1))
    difference = np.linalg.norm(_weights(run, _STEPS) - expected)
    return float(difference / movement)


def _weights(run: Path, step: int) -> np.ndarray:
    """All of the model's weights at that step, as one vector."""
    (path,) = run.glob(f"checkpoints/step-*0{step}.safetensors")
    arrays = load_file(path)
    return np.concatenate([arrays[name].ravel() for name in sorted(arrays) if name.startswith("model/")])
