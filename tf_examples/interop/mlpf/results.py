"""mlpf evaluate, mlpf plots and mlpf infer"""

from __future__ import annotations

import re
import statistics
import time
from pathlib import Path
from typing import Any

from tf_examples import api
from tf_examples.cli.flags import FlagValues
from tf_examples.config.options import Options
from tf_examples.config.resolve import assignments, resolve
from tf_examples.console import say
from tf_examples.engine import runtime
from tf_examples.errors import UsageError
from tf_examples.interop.mlpf.config import Config
from tf_examples.interop.mlpf.training import UPSTREAM_FILE, use_threads
from tf_examples.runs import read_curves


def _folder(flags: FlagValues) -> Path:
    if not flags["train-dir"].value:
        raise UsageError("--train-dir is missing")
    return Path(flags["train-dir"].value)


def _options(flags: FlagValues, settings: dict[str, Any]) -> Options:
    folder, settings = _folder(flags), {**settings, **dict(assignments(flags.set))}
    saved = re.fullmatch(r"(?:step-)?(\d+|best)\.safetensors", Path(flags.weights or "best.safetensors").name)
    return Options(
        model_dir=str(folder), checkpoint=saved and saved[1], weights=None if saved else flags.weights, set=settings
    )


def _limit(flags: FlagValues, config: Config, key: str) -> int | None:
    count = flags.nevents if flags.nevents >= 0 else 10 if config.is_test else config.get(key, -1, int)
    return None if count < 0 else count


def evaluate(flags: FlagValues) -> dict[str, Any]:
    folder = _folder(flags)
    config, results = Config(flags.config or folder / UPSTREAM_FILE, flags.customize), {}
    options = _options(flags, {})
    runtime.start(options, resolve(options, from_run=True))
    from tf_examples.tasks.particle_flow.events.catalog import named_folder

    for name in config.get("evaluation_datasets", kind=dict):
        where, section = config.location([name]), f"evaluation_datasets.{name}"
        settings = {
            "data.eval_events": _limit(flags, config, f"{section}.num_events"),
            "eval_batch_size": config.get(f"{section}.batch_size", None),
            "physics_events": config.get("validation_num_events", 2000),
        }
        inputs = [str(path) for path in named_folder(where["data.dataset"], where["data.dir"])]
        results[name] = api.run_prediction(_options(flags, settings), inputs, str(folder / "evaluation" / name))
    return {"datasets": results, "onnx": api.run_export(options, ["onnx"], str(folder))["onnx"]}


def plots(flags: FlagValues) -> dict[str, Any]:
    folder = _folder(flags)
    options = Options(model_dir=str(folder), device="cpu")
    recipe: Any = resolve(options, from_run=True)
    runtime.start(options, recipe)
    from tf_examples.models.physics.schemas import SCHEMAS
    from tf_examples.tasks.particle_flow import predictions
    from tf_examples.tasks.particle_flow.measure import compare
    from tf_examples.tasks.particle_flow.plots import plot_physics
    from tf_examples.tasks.shared.figures import figure

    curves = {split: read_curves(folder, split) for split in ("train", "eval")}
    terms = list(dict.fromkeys(key for record in curves["train"] for key in record if key.split("/")[0] == "loss"))
    with figure(folder / "pictures" / "losses.png", 2, max(1, -(-len(terms) // 2))) as panels:
        for term, panel in zip(terms, panels, strict=False):
            for split, records in curves.items():
                kept = [record for record in records if record.get(term)]
                panel.plot([record["step"] for record in kept], [record[term] for record in kept], ".-", label=split)
            panel.set(title=term, xlabel="step", yscale="log")
        panels[0].legend()
    if not (files := sorted(folder.glob(f"evaluation/*/{predictions.FILE}"))):
        say("there are no predictions to draw; `tf-examples mlpf evaluate` writes them")
    for path in files:
        compared = compare(predictions.read_predictions(path), recipe.jet_algorithm, recipe.least_jet_pt)
        plot_physics(compared, SCHEMAS[recipe.model.arguments.get("schema", "clic")].classes, path.parent / "plots")
    return {"files": sorted(str(path) for path in folder.rglob("*.png"))}


def infer(flags: FlagValues) -> dict[str, Any]:
    if min(flags.bs, getattr(flags, "num-runs")) < 1:
        raise UsageError("--bs and --num-runs must be at least 1")
    use_threads(flags.cpus)
    config = Config(flags.config or _folder(flags) / UPSTREAM_FILE, flags.customize)
    settings = {**config.location([config.get("validation_dataset")]), "physics_events": 0}
    options = _options(flags, {**settings, "data.eval_events": _limit(flags, config, "validation_num_events")})
    recipe = resolve(options, from_run=True)
    started = runtime.start(options, recipe)
    import tensorflow as tf

    from tf_examples.data.in_memory import read_through
    from tf_examples.engine import assembly, loading
    from tf_examples.files import read_json, write_json

    earlier = read_json(Path(flags.output)) if flags.output and Path(flags.output).exists() else {}
    loaded, times = loading.load(recipe, assembly.Given(), started), []
    serving, source = loaded.opened.task.serving(loaded.model), loaded.opened.splits.eval
    assert source is not None
    run = tf.function(serving.function, input_signature=serving.signature, autograph=False)
    batches = [rows["X"] for rows in read_through(source, flags.bs)]
    for _ in range(getattr(flags, "num-runs")):
        began = time.perf_counter()
        for batch in batches:
            run(batch)["particles"].numpy()
        times.append(time.perf_counter() - began)
        say(f"{len(source) / times[-1]:,.1f} events/s")
    speeds = [len(source) / each for each in times]
    result = {
        "wl-scores": {
            "mean_throughput": round(statistics.mean(speeds[1:] or speeds), 2),
            "mean_run_time": round(statistics.mean(times[1:] or times), 2),
        },
        "wl-stats": {
            "num_runs": len(times),
            "run_times": times,
            "total_inference_time": sum(times),
            "GPU": int(started.device.name != "cpu"),
            "CPU": flags.cpus,
            "batch_size": flags.bs,
            "steps_per_run": len(batches),
            "events_per_run": len(source),
            "throughput_per_run": speeds,
        },
    }
    if flags.output:
        write_json(Path(flags.output), {**earlier, "results": [*earlier.get("results", []), result]})
    return result
