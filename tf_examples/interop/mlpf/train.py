"""`tf-examples mlpf train`"""

from __future__ import annotations

import dataclasses
import itertools
import math
import re
import statistics
import time
from pathlib import Path
from typing import Any

from tf_examples.cli.flags import FlagValues
from tf_examples.config.stored import CONFIG_FILE, read_recipe_file, read_run_notes
from tf_examples.console import say
from tf_examples.errors import UsageError
from tf_examples.files import write_json
from tf_examples.interop.flags import Flag, flag_value
from tf_examples.interop.mlpf import common, experiments
from tf_examples.interop.mlpf.configuration import COPY_IN_EXPERIMENT, training_samples
from tf_examples.interop.mlpf.epoch_files import EpochFiles, EpochSettings
from tf_examples.interop.mlpf.parameters import Parameters
from tf_examples.interop.mlpf.records import require_physics_packages
from tf_examples.interop.mlpf.samples import dataset_field, require_samples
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
        "An experiment, or its newest weights, to resume; or other weights to start from.",
        short_name="w",
    ),
    common.NTRAIN,
    common.NTEST,
    common.NEPOCHS,
    Flag("prefix", str, "", "Goes before the folder's name.", short_name="p"),
    Flag("plot-freq", int, None, "The epochs between two measurements of the physics; 0 leaves it out."),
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
    file = common.configuration(flags)
    _check(flags)
    if flag_value(flags, "plot-freq") is not None:
        file = file.with_values({"callbacks.plot_freq": flag_value(flags, "plot-freq")})
    settings = EpochSettings.of(file)
    common.use_threads(flag_value(flags, "num-cpus"))
    weights = flags.weights or file.get("setup.weights", None, kind=str)
    resumed = experiments.experiment_of(Path(weights), COPY_IN_EXPERIMENT) if weights else None
    if resumed:
        experiments.require_newest(Path(weights), resumed, "--weights")
    job = _start_job(flags, file, settings, first_weights=None if resumed else weights)
    for flag in _FLAGS_WITHOUT_EFFECT:
        if flags[flag.name].present:
            say(f"note: --{flag.name}: {flag.help}")
    settings = job.runtime.together(lambda: _with_checked_data(settings, file, job))

    name = flags.prefix + file.path.stem
    folder = Path(job.runtime.from_chief(lambda: str(resumed or experiments.new_experiment(name))))
    copies = {COPY_IN_EXPERIMENT: file.text}
    if flags.jobid:
        copies[f"{flags.jobid}.txt"] = f"{flags.jobid}\n"
    start_time = time.time()
    result = common.train_in(folder, job, [EpochFiles(job.runtime, copies, settings)])

    if flags.benchmark_dir and job.runtime.strategy.is_chief:
        result = {**result, **_benchmark_report(folder, start_time, job, flag_value(flags, "num-cpus"))}
        benchmark_folder = folder if flags.benchmark_dir == "exp_dir" else Path(flags.benchmark_dir)
        benchmark_folder.mkdir(parents=True, exist_ok=True)
        write_json(benchmark_folder / "result.json", result)
    return result


def _check(flags: FlagValues) -> None:
    # The job's id becomes a file name.
    if flags.jobid and not re.sub(r"[-_.]", "", flags.jobid).isalnum():
        raise UsageError(f"--jobid={flags.jobid} should be letters and digits")
    if not 0 < flag_value(flags, "batch-multiplier") < math.inf:
        raise UsageError("--batch-multiplier must be above 0")


def _start_job(flags: FlagValues, file: Parameters, settings: EpochSettings, first_weights: str | None) -> Job:
    validation = settings.validation
    fields = {
        "data.train_events": flags.ntrain,
        "data.eval_events": flags.ntest,
        "physics_events": validation.measured_events if validation else 0,
        "model.weights": first_weights,
    }
    if flags.nepochs is not None:
        fields["epochs"] = flags.nepochs
    uses_horovod = flag_value(flags, "horovod-enabled") or file.get("setup.horovod_enabled", False, kind=bool)
    with common.cpu_advice("leave out -g"):
        return common.start_training_job(
            file,
            common.with_set_flags(fields, flags),
            batch_multiplier=flag_value(flags, "batch-multiplier"),
            device="hpu" if flag_value(flags, "habana-enabled") else "auto",
            strategy="horovod" if uses_horovod else "auto",
            profile_steps=_profile_steps(file),
        )


def _profile_steps(file: Parameters) -> str | None:
    """Keras takes one step or a pair of steps, and 0 for none."""
    steps = file.get("callbacks.tensorboard.profile_batch", 0)
    if isinstance(steps, int):
        return f"{steps},{steps}" if steps else None
    return str(steps)


def _with_checked_data(settings: EpochSettings, file: Parameters, job: Job) -> EpochSettings:
    """Find every data set now. If `--set` has replaced the file's data, its validation sample goes too."""
    samples = training_samples(file)
    if job.recipe.data.dataset != dataset_field(samples):
        return dataclasses.replace(settings, validation=None)
    if settings.validation:
        samples.append(settings.validation)
        require_physics_packages()
    require_samples(samples, "`tf-examples mlpf simulate` makes CLIC events to try this on")
    return settings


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
