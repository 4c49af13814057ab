"""What several `mlpf` commands share: their flags, and the way from those to a job."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tf_examples.callbacks.base import Callback
from tf_examples.cli.flags import FlagValues
from tf_examples.config.options import Options
from tf_examples.config.resolve import assignments
from tf_examples.distributed.devices import choose_device
from tf_examples.distributed.world import discover
from tf_examples.errors import UsageError, listing
from tf_examples.interop.flags import Flag, flag_value
from tf_examples.interop.mlpf import experiments
from tf_examples.interop.mlpf.configuration import COPY_IN_EXPERIMENT, read_configuration, with_data_dir
from tf_examples.interop.mlpf.parameters import Parameters
from tf_examples.interop.mlpf.samples import Sample
from tf_examples.interop.mlpf.translation import batch_limits, recipe_fields
from tf_examples.jobs import Job, start_job

CONFIG = Flag("config", str, None, "One of the YAML files of particleflow 1.6.", short_name="c")
CUSTOMIZE = Flag("customize", str, None, "pipeline_test, for a short check.")
SET = Flag("set", list, [], "key=value for any recipe field. Repeatable.")
TRAIN_DIR = Flag("train-dir", str, None, "The experiment's folder.")
NTRAIN = Flag("ntrain", int, None, "The first so many training events of each data set.")
NTEST = Flag("ntest", int, None, "The first so many test events of each data set.")
NEPOCHS = Flag("nepochs", int, None, "The last epoch.")
# The flags of the commands that run a trained model.
EXPERIMENT_FLAGS = (
    TRAIN_DIR,
    Flag("config", str, None, "Take the data sets from this YAML file. Default: the experiment's own."),
    Flag("weights", str, None, "A file of weights/ or of checkpoints/. Default: the one with the lowest loss."),
    Flag("nevents", int, -1, "The most events from each data set; -1 leaves it to the YAML file."),
    CUSTOMIZE,
    SET,
)


def use_threads(count: int | None) -> None:
    """Limit TensorFlow's threads. This must come before the job starts."""
    if count is None:
        return
    if count < 1:
        raise UsageError(f"the number of CPUs should be at least 1, not {count}")
    os.environ["TF_NUM_INTRAOP_THREADS"] = str(count)
    os.environ["OMP_NUM_THREADS"] = str(count)


def configuration(flags: FlagValues, path: str | Path | None = None) -> Parameters:
    """Return the file of `--config`, or else `path`, with `--customize` and any `--set data.dir` applied."""
    file = read_configuration(flags.config or path, flags.customize if "customize" in flags else None)
    data_dir = with_set_flags({}, flags).get("data.dir")
    return with_data_dir(file, None if data_dir is None else str(data_dir))


def training_options(file: Parameters, changes: Mapping[str, Any], batch_multiplier: float = 1.0) -> Options:
    """Return the options of the training that a YAML file describes.

    Args:
        file: particleflow's settings.
        changes: Recipe fields that take the place of the file's.
        batch_multiplier: Scales each device's batch.
    """
    events = batch_limits(file, batch_multiplier).events
    return Options(model="mlpf", recipe="clic", per_device_batch_size=events, set=recipe_fields(file, changes))


def start_training_job(
    file: Parameters, changes: Mapping[str, Any], *, batch_multiplier: float = 1.0, **options: Any
) -> Job:
    """Start the devices for `training_options`. Further `options`, such as `device`, are those of `train`."""
    job = start_job(dataclasses.replace(training_options(file, changes, batch_multiplier), **options))
    if "data.max_batch_elements" in changes:
        return job
    # The file's limit is for one device and the recipe's is for all, whose number is known only now.
    elements = batch_limits(file, batch_multiplier).elements
    max_elements = None if elements is None else elements * job.runtime.strategy.replicas
    return dataclasses.replace(job, recipe=job.recipe.with_changes({"data.max_batch_elements": max_elements}))


def card_options(cards: int) -> dict[str, Any]:
    """Return the options that `--gpus` stands for. A card is any kind of accelerator, and 0 cards mean the CPU."""
    if cards < 0:
        raise UsageError(f"gpus must be at least 0, not {cards}")
    device = choose_device("auto").name if cards else "cpu"
    if cards and device == "cpu":
        raise UsageError(f"gpus is {cards}, but this process finds no accelerator; --gpus 0 runs on the CPU")
    ranks = discover().size
    if ranks > 1:
        if cards not in (0, 1, ranks):
            raise UsageError(f"gpus is {cards}, but the launcher started {ranks} ranks, which have one card each")
        return {"device": device}
    if cards > 1:
        return {"device": device, "strategy": "mirrored", "num_devices": cards}
    return {"device": device, "strategy": "single"}


@contextlib.contextmanager
def cpu_advice(advice: str) -> Iterator[None]:
    """Where a missing device is met with the advice to use `--device=cpu`, give particleflow's way to say that."""
    try:
        yield
    except UsageError as error:
        error.args = (re.sub(r"^--device=\w+: ", "", str(error)).replace("use --device=cpu", advice),)
        raise


def train_in(folder: Path, job: Job, recorders: Sequence[Callback] = ()) -> dict[str, Any]:
    """Train with `folder` as the run folder, and return the result."""
    from tf_examples.engine.train import train

    return train(job.recipe, job.user, dataclasses.replace(job.settings, model_dir=folder), job.runtime, recorders)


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
    copy = experiment_folder(flags) / COPY_IN_EXPERIMENT
    if not flags.config and not copy.is_file():
        raise UsageError(f"--train-dir: {copy.parent} is not an experiment of `mlpf train -c`; it has no {copy.name}")
    return configuration(flags, copy)


def experiment_options(flags: FlagValues, fields: Mapping[str, Any]) -> Options:
    """Return the options that read the experiment with the weights of `--weights`, and with some fields changed."""
    folder = experiment_folder(flags)
    options = Options(model_dir=str(folder), set=with_set_flags(fields, flags))
    saved = [weights.path for weights in experiments.saved_weights(folder)]
    if not flags.weights:
        best: dict[str, Any] = {"weights": str(saved[0])} if saved else {"checkpoint": "best"}
        return dataclasses.replace(options, **best)
    path = Path(flags.weights)
    checkpoint = experiments.checkpoint_named(path)
    if checkpoint:
        owner = experiments.experiment_of(path, COPY_IN_EXPERIMENT) or folder
        return dataclasses.replace(options, model_dir=str(owner), checkpoint=checkpoint)
    if not path.exists():
        present = [*sorted(saved), *experiments.checkpoints_of(folder)]
        raise UsageError(f"--weights: {path} does not exist. The experiment has:{listing(present)}")
    return dataclasses.replace(options, weights=flags.weights)


def with_event_limit(sample: Sample, flags: FlagValues) -> Sample:
    """Return a sample with `--nevents` in place of the file's number."""
    return dataclasses.replace(sample, events=flags.nevents) if flags.nevents >= 0 else sample
