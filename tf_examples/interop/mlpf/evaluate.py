"""`tf-examples mlpf evaluate`"""

from __future__ import annotations

from typing import Any

from tf_examples.cli.flags import FlagValues
from tf_examples.interop.mlpf import common
from tf_examples.interop.mlpf.translation import data_location
from tf_examples.jobs import run_export, run_prediction, start_job

FLAGS = common.EXPERIMENT_FLAGS


def run(flags: FlagValues) -> dict[str, Any]:
    """Write the predictions for each of the file's `evaluation_datasets`, and export the model to ONNX."""
    folder = common.experiment_folder(flags)
    file = common.experiment_parameters(flags)
    options = common.experiment_options(flags, {})
    start_job(options, from_run=True)
    from tf_examples.tasks.particle_flow.readers.tfds_folders import folders_named

    results = {}
    for name in file.get("evaluation_datasets", kind=dict):
        section = file.section(f"evaluation_datasets.{name}")
        fields = {
            "data.eval_events": common.event_limit(flags, section, "num_events"),
            "eval_batch_size": section.get("batch_size", None),
            "physics_events": file.get("validation_num_events", common.DEFAULT_VALIDATION_EVENTS),
        }
        location = data_location(file, [name])
        inputs = [str(path) for path in folders_named(location["data.dataset"], location["data.dir"])]
        output = folder / "evaluation" / name
        results[name] = run_prediction(common.experiment_options(flags, fields), inputs, str(output))
    return {"datasets": results, "onnx": run_export(options, ["onnx"], str(folder))["onnx"]}
