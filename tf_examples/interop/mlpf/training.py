"""mlpf train, and mlpf find-lr"""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import itertools
import math
import os
import socket
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

from tf_examples.cli.flags import FlagValues
from tf_examples.config.options import Options
from tf_examples.config.recipe import Recipe
from tf_examples.config.resolve import assignments, resolve
from tf_examples.config.stored import CONFIG_FILE
from tf_examples.console import say
from tf_examples.engine import runtime
from tf_examples.errors import RunError, UsageError
from tf_examples.files import RUN_STAMP_VARIABLE, write_text
from tf_examples.interop.mlpf.config import Config

UPSTREAM_FILE = "particleflow.yaml"
_SEARCH_STEPS, _SEARCH_RATES = 200, (1e-7, 1e-2)


def use_threads(count: int | None) -> None:
    if count is not None:
        if count < 1:
            raise UsageError(f"the number of CPUs should be at least 1, not {count}")
        os.environ["TF_NUM_INTRAOP_THREADS"] = os.environ["OMP_NUM_THREADS"] = str(count)


def _start(
    config: Config, flags: FlagValues, changes: dict[str, Any], multiplier: float = 1.0, **chosen: Any
) -> tuple[Recipe, runtime.Runtime]:
    events, elements = config.batch_per_device(multiplier)
    settings = {**config.settings(), **changes, **dict(assignments(flags.set))}
    options = Options(model="mlpf", recipe="clic", per_device_batch_size=events, set=settings, **chosen)
    recipe: Any = resolve(options)
    started = runtime.start(options, recipe)
    recipe.data.max_batch_elements = elements and elements * started.strategy.replicas
    return recipe, started


def _train_in(folder: Path | str, recipe: Recipe, started: runtime.Runtime) -> dict[str, Any]:
    from tf_examples.engine import assembly, train

    options = dataclasses.replace(started.options, model_dir=str(folder))
    return train.train(recipe, assembly.Given(), dataclasses.replace(started, options=options))


def train(flags: FlagValues) -> dict[str, Any]:
    config = Config(flags.config, flags.customize)
    use_threads(flags["num-cpus"].value)
    if flags.jobid and not flags.jobid.replace("-", "").replace("_", "").replace(".", "").isalnum():
        raise UsageError(f"--jobid={flags.jobid} should be letters and digits")
    if not getattr(flags, "batch-multiplier") > 0:
        raise UsageError("--batch-multiplier must be above 0")
    frequency = flags["plot-freq"].value
    physics = config.get("do_validation_callback", True) and (
        config.get("callbacks.plot_freq", 1) if frequency is None else frequency
    )
    weights = flags.weights or config.get("setup.weights", None)
    resumed = weights and next(
        (p for p in (Path(weights), Path(weights).parent.parent) if (p / UPSTREAM_FILE).is_file()), None
    )
    changes = {
        "data.train_events": flags.ntrain,
        "data.eval_events": flags.ntest,
        "physics_events": (10 if config.is_test else config.get("validation_num_events", 2000)) if physics else 0,
        "model.weights": None if resumed else weights,
        **({} if flags.nepochs is None else {"epochs": flags.nepochs}),
    }
    horovod = flags["horovod-enabled"].value or config.get("setup.horovod_enabled", False)
    chosen = {
        "device": "hpu" if flags["habana-enabled"].value else "auto",
        "strategy": "horovod" if horovod else "auto",
    }
    recipe, started = _start(config, flags, changes, getattr(flags, "batch-multiplier"), **chosen)
    for flag in (flags[name] for name in flags if flags[name].present and flags[name].help.startswith("No effect")):
        say(f"note: --{flag.name}: {flag.help}")

    def name_folder() -> str:
        now = f"{datetime.datetime.now():%Y%m%d_%H%M%S_%f}.{socket.gethostname()}"
        return str(
            resumed
            or Path("experiments", f"{flags.prefix}{config.path.stem}_{os.environ.get(RUN_STAMP_VARIABLE, now)}")
        )

    folder, began = Path(started.from_chief(name_folder)), time.time()
    try:
        result = _train_in(folder, recipe, started)
    finally:
        if started.strategy.is_chief and (folder / CONFIG_FILE).exists():
            write_text(folder / UPSTREAM_FILE, config.text)
            if flags.jobid:
                write_text(folder / f"{flags.jobid}.txt", f"{flags.jobid}\n")
    if flags.benchmark_dir and started.strategy.is_chief:
        from tf_examples.files import write_json

        result |= _scores(folder, began, recipe, started, flags["num-cpus"].value)
        target = folder if flags.benchmark_dir == "exp_dir" else Path(flags.benchmark_dir)
        target.mkdir(parents=True, exist_ok=True)
        write_json(target / "result.json", result)
    return result


def _scores(folder: Path, began: float, recipe: Recipe, started: runtime.Runtime, cpus: int | None) -> dict[str, Any]:
    """An epoch is each training event once over all ranks, and its time includes the evaluation."""
    from tf_examples.config.stored import read_run_notes
    from tf_examples.runs import read_curves

    notes = read_run_notes(folder / CONFIG_FILE)
    ends = [began, *(record["time"] for record in read_curves(folder, "eval") if record["time"] > began)]
    times, events = [later - earlier for earlier, later in itertools.pairwise(ends)], notes["train_examples"]
    scored, replicas = times[1:] or times, started.strategy.replicas
    return {
        "wl-scores": {
            "mean_throughput": round(statistics.mean(events / each for each in scored), 2) if scored else None,
            "mean_epoch_time": round(statistics.mean(scored), 2) if scored else None,
        },
        "wl-stats": {
            "num_epochs": len(times),
            "epoch_times": times,
            "train_start": began,
            "train_stop": ends[-1],
            "train_time": ends[-1] - began,
            "horovod_enabled": started.strategy.name == "horovod",
            "GPU": replicas if replicas > 1 or started.device.name != "cpu" else 0,
            "CPU": cpus,
            "train_set_size": events,
            "batch_size_per_device": recipe.batch_size / replicas,
            "batch_size_total": float(recipe.batch_size),
            "steps_per_epoch": math.ceil(notes["steps_per_epoch"]),
            "events_per_epoch": events,
            "throughput_per_epoch": [events / each for each in times],
        },
    }


def find_lr(flags: FlagValues) -> dict[str, Any]:
    low, high = _SEARCH_RATES
    schedule = {
        "name": "exponential",
        "unit": "steps",
        "period": _SEARCH_STEPS - 1,
        "factor": high / low,
        "staircase": False,
    }
    changes = {f"schedule.{key}": value for key, value in {**schedule, "warmup_fraction": 0}.items()}
    changes |= {"optimizer.learning_rate": low, "steps": _SEARCH_STEPS, "log_steps": 1, "eval_epochs": None}
    recipe, started = _start(Config(flags.config), flags, {**changes, "physics_events": 0, "data.eval_events": 10})
    from tf_examples.runs import read_curves
    from tf_examples.tasks.shared.figures import figure

    path = Path(flags.outdir, flags.figname)
    with tempfile.TemporaryDirectory() as scratch, figure(path) as (axes,):
        # Ending in NaN is part of the answer.
        with contextlib.suppress(RunError):
            _train_in(scratch, recipe, started)
        if not (
            points := [
                (row["learning_rate"], row["loss"]) for row in read_curves(Path(scratch), "train") if "loss" in row
            ]
        ):
            raise RunError("not one step had a finite loss")
        axes.plot(*zip(*points, strict=True))
        axes.set(xscale="log", yscale="log" if flags.logscale else "linear", xlabel="learning rate", ylabel="loss")
    return {
        "figure": str(path),
        "steps": len(points),
        "rate_at_lowest_loss": min(points, key=lambda point: point[1])[0],
    }
