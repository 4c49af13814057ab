"""What several `mlpf` commands share: their flags, and the way from those to a job."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tf_examples.cli.flags import FlagValues
from tf_examples.config.options import Options
from tf_examples.config.resolve import assignments
from tf_examples.errors import UsageError
from tf_examples.interop.flags import Flag, flag_value
from tf_examples.interop.mlpf.parameters import COPY_IN_EXPERIMENT, PIPELINE_TEST_EVENTS, Parameters
from tf_examples.interop.mlpf.translation import batch_limits, recipe_fields
from tf_examples.jobs import Job, start_job

CONFIG = Flag("config", str, None, "One of particleflow's YAML files.", short_name="c")
CUSTOMIZE = Flag("customize", str, None, "pipeline_test, for a short check.")
SET = Flag("set", list, [], "key=value for any recipe field. Repeatable.")
TRAIN_DIR = Flag("train-dir", str, None, "The experiment's folder.")
# The flags of the commands that run a trained model.
EXPERIMENT_FLAGS = (
    TRAIN_DIR,
    Flag("config", str, None, "Take the data sets from this YAML file. Default: the experiment's own."),
    Flag("weights", str, None, "A weights file, or a file of checkpoints/. Default: the best checkpoint."),
    Flag("nevents", int, -1, "The most events from each data set; -1 leaves it to the YAML file."),
    CUSTOMIZE,
    SET,
)

# In how many events the physics is measured, if the file does not say.
DEFAULT_VALIDATION_EVENTS = 2000
_CHECKPOINT_NAME = re.compile(r"(?:step-)?(?P<checkpoint>\d+|best)\.safetensors")


def use_threads(count: int | None) -> None:
    """Limit TensorFlow's threads. This must come before the job starts."""
    if count is None:
        return
    if count < 1:
        raise UsageError(f"the number of CPUs should be at least 1, not {count}")
    os.environ["TF_NUM_INTRAOP_THREADS"] = str(count)
    os.environ["OMP_NUM_THREADS"] = str(count)


def start_training_job(
    file: Parameters,
    changes: Mapping[str, Any],
    *,
    batch_multiplier: float = 1.0,
    device: str = "auto",
    strategy: str = "auto",
) -> Job:
    """Start the devices for the training that a YAML file describes.

    Args:
        file: particleflow's settings.
        changes: Recipe fields that take the place of the file's.
        batch_multiplier: Scales each device's batch.
        device: As in `tf-examples train`.
        strategy: As in `tf-examples train`.
    """
    limits = batch_limits(file, batch_multiplier)
    options = Options(
        model="mlpf",
        recipe="clic",
        per_device_batch_size=limits.events,
        set=recipe_fields(file, changes),
        device=device,
        strategy=strategy,
    )
    job = start_job(options)
    if "data.max_batch_elements" in changes:
        return job
    # The file's limit is for one device and the recipe's is for all, whose number is known only now.
    max_elements = None if limits.elements is None else limits.elements * job.runtime.strategy.replicas
    return dataclasses.replace(job, recipe=job.recipe.with_changes({"data.max_batch_elements": max_elements}))


def train_in(folder: Path, job: Job) -> dict[str, Any]:
    """Train with `folder` as the run folder, and return the result."""
    from tf_examples.engine.train import train

    return train(job.recipe, job.user, dataclasses.replace(job.settings, model_dir=folder), job.runtime)


def with_set_flags(fields: Mapping[str, Any], flags: FlagValues) -> dict[str, Any]:
    """Return recipe fields with the user's `--set` laid over them."""
    return {**fields, **dict(assignments(flags.set))}


def experiment_folder(flags: FlagValues) -> Path:
    """Return `--train-dir`."""
    if not flag_value(flags, "train-dir"):
        raise UsageError("--train-dir is missing")
    return Path(flag_value(flags, "train-dir"))


def experiment_parameters(flags: FlagValues) -> Parameters:
    """Return the YAML file of `--config`, or else the one that the experiment was trained with."""
    return Parameters.read(flags.config or experiment_folder(flags) / COPY_IN_EXPERIMENT, flags.customize)


def experiment_options(flags: FlagValues, fields: Mapping[str, Any]) -> Options:
    """Return the options that read the experiment with the weights of `--weights`, and with some fields changed."""
    options = Options(model_dir=str(experiment_folder(flags)), set=with_set_flags(fields, flags))
    if not flags.weights:
        return dataclasses.replace(options, checkpoint="best")
    match = _CHECKPOINT_NAME.fullmatch(Path(flags.weights).name)
    if match:
        return dataclasses.replace(options, checkpoint=match["checkpoint"])
    return dataclasses.replace(options, weights=flags.weights)


def event_limit(flags: FlagValues, file: Parameters, key: str) -> int | None:
    """Return how many events to read, or None for all. `--nevents` comes before the file's `key`."""
    if flags.nevents >= 0:
        return flags.nevents
    if file.is_pipeline_test:
        return PIPELINE_TEST_EVENTS
    count = file.get(key, -1, kind=int)
    return count if count >= 0 else None
