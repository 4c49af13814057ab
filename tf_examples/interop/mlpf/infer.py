"""`tf-examples mlpf infer`"""

from __future__ import annotations

import math
import statistics
import time
from pathlib import Path
from typing import Any

from tf_examples.cli.flags import FlagValues
from tf_examples.console import say
from tf_examples.errors import UsageError
from tf_examples.files import read_json, write_json
from tf_examples.interop.flags import Flag, flag_value
from tf_examples.interop.mlpf import common
from tf_examples.interop.mlpf.configuration import validation_sample
from tf_examples.interop.mlpf.samples import data_fields, require_samples
from tf_examples.jobs import Job, start_job

FLAGS = (
    *common.EXPERIMENT_FLAGS,
    Flag("bs", int, 1, "Events in a batch."),
    Flag("num-runs", int, 2, "Passes over the events. The first is not scored."),
    Flag("output", str, None, "A JSON file to add the result to.", short_name="o"),
    Flag("cpus", int, None, "Threads."),
    Flag("verbose", int, 0, "No effect: each pass prints one line."),
)


def run(flags: FlagValues) -> dict[str, Any]:
    """Time the model on the file's `validation_dataset`, and return particleflow's figures."""
    passes = flag_value(flags, "num-runs")
    if flags.bs < 1 or passes < 1:
        raise UsageError("--bs and --num-runs must be at least 1")
    common.use_threads(flags.cpus)
    sample = common.with_event_limit(validation_sample(common.experiment_parameters(flags)), flags)
    fields = {**data_fields([sample]), "physics_events": 0, "data.eval_events": sample.events}
    job = start_job(common.experiment_options(flags, fields), from_run=True)
    if job.recipe.data.dataset == fields["data.dataset"]:
        require_samples([sample])
    # This is read first, so that a broken file is refused before the time is spent.
    earlier = read_json(Path(flags.output)) if flags.output and Path(flags.output).exists() else {}

    events, times = _time_passes(job, flags.bs, passes)
    speeds = [events / seconds for seconds in times]
    result = {
        # The first pass traces the model, so it is scored only if there is no other.
        "wl-scores": {
            "mean_throughput": round(statistics.mean(speeds[1:] or speeds), 2),
            "mean_run_time": round(statistics.mean(times[1:] or times), 2),
        },
        "wl-stats": {
            "num_runs": passes,
            "run_times": times,
            "total_inference_time": sum(times),
            "GPU": 0 if job.runtime.device.name == "cpu" else 1,
            "CPU": flags.cpus,
            "batch_size": flags.bs,
            "steps_per_run": math.ceil(events / flags.bs),
            "events_per_run": events,
            "throughput_per_run": speeds,
        },
    }
    if flags.output:
        write_json(Path(flags.output), {**earlier, "results": [*earlier.get("results", []), result]})
    return result


def _time_passes(job: Job, batch_size: int, passes: int) -> tuple[int, list[float]]:
    """Return the number of events, and the seconds of each pass over them. Reading them is not timed."""
    import tensorflow as tf

    from tf_examples.data.in_memory import read_through
    from tf_examples.engine.setup.model import use_fast_paths
    from tf_examples.inference.loading import load_with_data
    from tf_examples.kernels.overrides import staying_in_process

    loaded = load_with_data(job.recipe, job.user, job.settings, job.runtime)
    use_fast_paths(loaded.built.model, job.runtime)
    data = loaded.data
    serving = data.definition.create_predictor(data.recipe, data.data.metadata, loaded.built.model).serving()
    serve = tf.function(staying_in_process()(serving.function), input_signature=serving.signature, autograph=False)
    batches = [batch["X"] for batch in read_through(data.eval_split, batch_size)]
    events = len(data.eval_split)

    times = []
    for _ in range(passes):
        start = time.perf_counter()
        for batch in batches:
            serve(batch)["particles"].numpy()  # waits for the device
        seconds = time.perf_counter() - start
        times.append(seconds)
        say(f"{events / seconds:,.1f} events/s")
    return events, times
