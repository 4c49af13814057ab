"""`tf-examples mlpf evaluate`"""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

from tf_examples.cli.flags import FlagValues
from tf_examples.config.options import Options
from tf_examples.config.stored import CONFIG_FILE, read_run_notes
from tf_examples.errors import UsageError
from tf_examples.interop.mlpf import common, experiments
from tf_examples.interop.mlpf.configuration import evaluation_samples
from tf_examples.interop.mlpf.samples import require_samples
from tf_examples.jobs import run_export, run_prediction, start_job

FLAGS = common.EXPERIMENT_FLAGS

_ADVICE = "To leave one out, give --config a copy of the YAML file without it under evaluation_datasets"


def run(flags: FlagValues) -> dict[str, Any]:
    """Write the predictions for each of the file's `evaluation_datasets`, and export the model to ONNX."""
    folder = common.experiment_folder(flags)
    file = common.experiment_parameters(flags)
    samples = [common.with_event_limit(sample, flags) for sample in evaluation_samples(file)]
    options = common.experiment_options(flags, {})
    start_job(options, from_run=True)
    require_samples(samples, _ADVICE)

    output = folder / "evaluation" / _name_of_weights(options)
    results = {}
    for sample in samples:
        inputs = [str(path) for path in sample.folders()]
        sample_options = common.experiment_options(flags, sample.prediction_fields())
        results[sample.name] = run_prediction(sample_options, inputs, str(output / sample.name))
    return {"datasets": results, "onnx": run_export(options, ["onnx"], str(folder))["onnx"]}


def _name_of_weights(options: Options) -> str:
    """Return `epoch_N` for the epoch that the weights are from, or else the name of their file."""
    if options.weights:
        weights = experiments.EpochWeights.of(Path(options.weights))
        return f"epoch_{weights.epoch}" if weights else Path(options.weights).resolve().name
    folder = Path(str(options.model_dir))
    if options.checkpoint != "best":
        step = int(str(options.checkpoint))
    elif checkpoints := experiments.checkpoints_of(folder):
        step = experiments.step_of(checkpoints[0])
    else:
        raise UsageError(f"--train-dir: {folder} has no weights yet")
    return f"epoch_{math.ceil(step / read_run_notes(folder / CONFIG_FILE)['steps_per_epoch'])}"
