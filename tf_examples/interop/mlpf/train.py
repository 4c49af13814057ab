"""`tf-examples mlpf train`"""

from __future__ import annotations

import datetime
import itertools
import math
import os
import re
import socket
import statistics
import time
from pathlib import Path
from typing import Any

from tf_examples.cli.flags import FlagValues
from tf_examples.config.stored import CONFIG_FILE, read_recipe_file, read_run_notes
from tf_examples.console import say
from tf_examples.errors import UsageError
from tf_examples.files import RUN_STAMP_VARIABLE, write_json, write_text
from tf_examples.interop.flags import Flag, flag_value
from tf_examples.interop.mlpf import common
from tf_examples.interop.mlpf.parameters import COPY_IN_EXPERIMENT, PIPELINE_TEST_EVENTS, Parameters
from tf_examples.jobs import Job
from tf_examples.runs import read_curves

_FLAGS_WITHOUT_EFFECT = (
    Flag("seeds", bool, True, "No effect: a run is always seeded."),
    Flag("recreate", bool, False, "No effect: a new folder is always made.", short_name="r"),
    Flag("comet-offline", bool, False, "No effect: nothing is sent to Comet."),
    Flag("comet-exp-name", str, None, "No effect: nothing is sent to Comet."),
)
FLAGS = (
    common.CONFIG,
    Flag(
        "weights",
        str,
        None,
        "An experiment, or a checkpoint in one, to resume; or weights to start from.",
        short_name="w",
    ),
    Flag("ntrain", int, None, "The first so many training events of each data set."),
    Flag("ntest", int, None, "The first so many test events of each data set."),
    Flag("nepochs", int, None, "The last epoch."),
    Flag("prefix", str, "", "Goes before the folder's name.", short_name="p"),
    Flag("plot-freq", int, None, "0 leaves the physics out of each epoch's evaluation."),
    common.CUSTOMIZE,
    Flag("jobid", str, None, "Written into JOBID.txt.", short_name="j"),
    Flag("horovod-enabled", bool, False, "Use Horovod.", short_name="m"),
    Flag("habana-enabled", bool, False, "Use the HPU.", short_name="g"),
    Flag(
        "benchmark_dir", str, None, "Write throughput into result.json here; exp_dir is the experiment.", short_name="b"
    ),
    Flag("batch-multiplier", float, 1.0, "Scales each device's batch."),
    Flag("num-cpus", int, None, "Threads."),
    *_FLAGS_WITHOUT_EFFECT,
    common.SET,
)


def run(flags: FlagValues) -> dict[str, Any]:
    """Train into a new experiment folder, or resume the one that `--weights` names."""
    file = Parameters.read(flags.config, flags.customize)
    _check(flags)
    common.use_threads(flag_value(flags, "num-cpus"))
    weights = flags.weights or file.get("setup.weights", None)
    resumed = _experiment_of(Path(weights)) if weights else None
    job = _start_job(flags, file, first_weights=None if resumed else weights)
    for flag in _FLAGS_WITHOUT_EFFECT:
        if flags[flag.name].present:
            say(f"note: --{flag.name}: {flag.help}")

    folder = Path(job.runtime.from_chief(lambda: str(resumed or _new_experiment(flags.prefix, file))))
    is_chief = job.runtime.strategy.is_chief
    start_time = time.time()
    try:
        result = common.train_in(folder, job)
    finally:
        # A run that was stopped needs the copy too, in order to be resumed.
        if is_chief and (folder / CONFIG_FILE).exists():
            write_text(folder / COPY_IN_EXPERIMENT, file.text)
            if flags.jobid:
                write_text(folder / f"{flags.jobid}.txt", f"{flags.jobid}\n")

    if flags.benchmark_dir and is_chief:
        result = {**result, **_benchmark_report(folder, start_time, job, flag_value(flags, "num-cpus"))}
        benchmark_folder = folder if flags.benchmark_dir == "exp_dir" else Path(flags.benchmark_dir)
        benchmark_folder.mkdir(parents=True, exist_ok=True)
        write_json(benchmark_folder / "result.json", result)
    return result


def _check(flags: FlagValues) -> None:
    # The job's id becomes a file name.
    if flags.jobid and not re.sub(r"[-_.]", "", flags.jobid).isalnum():
        raise UsageError(f"--jobid={flags.jobid} should be letters and digits")
    if not flag_value(flags, "batch-multiplier") > 0:
        raise UsageError("--batch-multiplier must be above 0")


def _start_job(flags: FlagValues, file: Parameters, first_weights: str | None) -> Job:
    fields = {
        "data.train_events": flags.ntrain,
        "data.eval_events": flags.ntest,
        "physics_events": _physics_events(flags, file),
        "model.weights": first_weights,
    }
    if flags.nepochs is not None:
        fields["epochs"] = flags.nepochs
    uses_horovod = flag_value(flags, "horovod-enabled") or file.get("setup.horovod_enabled", False)
    return common.start_training_job(
        file,
        common.with_set_flags(fields, flags),
        batch_multiplier=flag_value(flags, "batch-multiplier"),
        device="hpu" if flag_value(flags, "habana-enabled") else "auto",
        strategy="horovod" if uses_horovod else "auto",
    )


def _physics_events(flags: FlagValues, file: Parameters) -> int:
    plot_frequency = flag_value(flags, "plot-freq")
    if plot_frequency is None:
        plot_frequency = file.get("callbacks.plot_freq", 1)
    if not plot_frequency or not file.get("do_validation_callback", True):
        return 0
    if file.is_pipeline_test:
        return PIPELINE_TEST_EVENTS
    return file.get("validation_num_events", common.DEFAULT_VALIDATION_EVENTS)


def _experiment_of(weights: Path) -> Path | None:
    """Return the experiment that `weights` is, or that has it in its `checkpoints`."""
    for folder in (weights, weights.parent.parent):
        if (folder / COPY_IN_EXPERIMENT).is_file():
            return folder
    return None


def _new_experiment(prefix: str, file: Parameters) -> Path:
    # `tf-examples launch` sets a stamp, so that a job which it restarts finds its folder again.
    now = f"{datetime.datetime.now():%Y%m%d_%H%M%S_%f}.{socket.gethostname()}"
    stamp = os.environ.get(RUN_STAMP_VARIABLE, now)
    return Path("experiments", f"{prefix}{file.path.stem}_{stamp}")


def _benchmark_report(folder: Path, start_time: float, job: Job, cpus: int | None) -> dict[str, Any]:
    """Return particleflow's figures. An epoch is each event once over all ranks, and includes its evaluation."""
    notes = read_run_notes(folder / CONFIG_FILE)
    events = notes["train_examples"]
    epoch_ends = [record["time"] for record in read_curves(folder, "eval") if record["time"] > start_time]
    epoch_times = [end - start for start, end in itertools.pairwise([start_time, *epoch_ends])]
    stop_time = epoch_ends[-1] if epoch_ends else start_time
    # The first epoch includes the start-up, so it is scored only if there is no other.
    scored_times = epoch_times[1:] or epoch_times
    scored_speeds = [events / seconds for seconds in scored_times]

    replicas = job.runtime.strategy.replicas
    is_one_cpu = replicas == 1 and job.runtime.device.name == "cpu"
    global_batch = read_recipe_file(folder / CONFIG_FILE)["batch_size"]
    return {
        "wl-scores": {
            "mean_throughput": round(statistics.mean(scored_speeds), 2) if scored_times else None,
            "mean_epoch_time": round(statistics.mean(scored_times), 2) if scored_times else None,
        },
        "wl-stats": {
            "num_epochs": len(epoch_times),
            "epoch_times": epoch_times,
            "train_start": start_time,
            "train_stop": stop_time,
            "train_time": stop_time - start_time,
            "horovod_enabled": job.runtime.strategy.name == "horovod",
            "GPU": 0 if is_one_cpu else replicas,
            "CPU": cpus,
            "train_set_size": events,
            "batch_size_per_device": global_batch / replicas,
            "batch_size_total": float(global_batch),
            "steps_per_epoch": math.ceil(notes["steps_per_epoch"]),
            "events_per_epoch": events,
            "throughput_per_epoch": [events / seconds for seconds in epoch_times],
        },
    }
