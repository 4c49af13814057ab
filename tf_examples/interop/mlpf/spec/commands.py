"""`train`, `test`, `ray-train` and `ray-hpo`."""

from __future__ import annotations

import contextlib
import dataclasses
import shlex
from argparse import Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tf_examples.cli.flags import print_result
from tf_examples.config.options import Options
from tf_examples.config.resolve import assignments
from tf_examples.console import say
from tf_examples.distributed.world import discover
from tf_examples.errors import UsageError
from tf_examples.interop.mlpf import common, experiments, searches
from tf_examples.interop.mlpf.parameters import Parameters
from tf_examples.interop.mlpf.records import draw_sample, require_physics_packages
from tf_examples.interop.mlpf.samples import Sample, require_samples
from tf_examples.interop.mlpf.spec.arguments import parse_arguments
from tf_examples.interop.mlpf.spec.loading import Load, branched, require_whole_fit
from tf_examples.interop.mlpf.spec.settings import (
    COPY_IN_EXPERIMENT,
    PYTORCH_KEYS,
    grouped_samples,
    predicted_samples,
    read_settings,
)
from tf_examples.interop.mlpf.spec.step_files import StepFiles
from tf_examples.interop.mlpf.spec.translation import device_options, training_options
from tf_examples.jobs import run_prediction, start_job

_DATA_ADVICE = "--data-dir says where they are, and --data_config which of their numbered parts to read"


def main(arguments: Sequence[str]) -> None:
    """Run a job line, and print its result."""
    flags, given = parse_arguments(arguments)
    settings = read_settings(flags.spec_file, flags.model_name, flags.production_name, given, flags.pipeline)
    if flags.command == "ray-train" and not flags.ray_local and discover().size == 1:
        line = shlex.join("train" if word == "ray-train" else word for word in _without_ray_flags(arguments))
        ranks = max(1, settings.get("gpus", 1, kind=int))
        raise UsageError(
            "ray-train joins no Ray cluster here. Add --ray-local to train on this host, or start the ranks with\n"
            f"  tf-examples launch --np={ranks} -- mlpf {line}"
        )
    if flags.command.startswith("ray-"):
        common.use_threads(flags.ray_cpus)
    options = _options(flags, settings, given)
    work = {"train": _train, "ray-train": _train, "test": _test, "ray-hpo": _search}[flags.command]
    print_result(lambda: work(flags, settings, options))


def _without_ray_flags(arguments: Sequence[str]) -> list[str]:
    """The launcher gives each rank its card and its cores."""
    kept = []
    words = iter(arguments)
    for word in words:
        if word in ("--ray-gpus", "--ray-cpus"):
            next(words, None)
        elif not word.startswith("--ray-"):
            kept.append(word)
    return kept


def _options(flags: Namespace, settings: Parameters, given: Mapping[str, Any]) -> Options:
    training_options(settings, {})  # a setting that cannot be honoured is named before a missing device is
    devices = device_options(settings, given)
    # particleflow uses the file's precision on a card only.
    if devices["device"] == "cpu" and "dtype" not in given:
        settings = settings.with_values({"dtype": "float32"})
    for key in PYTORCH_KEYS:
        if key in given:
            say(f"note: --{key} only chooses how PyTorch does the work, so it has no effect here")
    return dataclasses.replace(training_options(settings, dict(assignments(flags.set))), **devices)


def _train(flags: Namespace, settings: Parameters, options: Options) -> dict[str, Any]:
    """Train, and predict the test samples at each validation."""
    samples = predicted_samples(settings, flags.test_datasets)
    load = _load(settings)
    is_relaxed = settings.get("relaxed_load", False, kind=bool)
    resumed = load if load and load.experiment and not is_relaxed else None
    if load and not resumed:
        options = dataclasses.replace(options, weights=load.as_first_weights())
    job = start_job(options)
    runtime = job.runtime

    def check() -> None:
        trained = [*grouped_samples(settings, "train_datasets"), *grouped_samples(settings, "validation_datasets")]
        require_samples([*trained, *samples], _DATA_ADVICE)
        if samples:
            require_physics_packages()
        if options.weights and not is_relaxed:
            require_whole_fit(job.recipe)

    runtime.together(check)
    folder = Path(runtime.from_chief(lambda: str(_training_folder(flags, resumed))))
    files = StepFiles(runtime, {COPY_IN_EXPERIMENT: settings.text}, samples, _makes_plots(settings))
    with contextlib.ExitStack() as stack:
        if resumed and resumed.experiment and resumed.experiment.resolve() != folder.resolve():
            stack.enter_context(branched(resumed, folder, runtime))
        result = common.train_in(folder, job, [files])
    return {**result, "experiment": str(folder), "datasets": files.test_metrics}


def _training_folder(flags: Namespace, resumed: Load | None) -> Path:
    """An experiment that is named by its folder goes on there. One of its checkpoints goes on in a new folder."""
    folder = _output_folder(flags)
    if resumed is None or resumed.experiment is None:
        return folder
    is_own_folder = folder.resolve() == resumed.experiment.resolve()
    if resumed.checkpoint and not is_own_folder:
        return folder
    if flags.experiment_dir and not is_own_folder:
        raise UsageError(
            f"--load: to go on in another --experiment-dir, name one of {resumed.experiment}'s checkpoints"
        )
    experiments.require_newest(resumed.path, resumed.experiment, "--load")
    return resumed.experiment


def _test(flags: Namespace, settings: Parameters, options: Options) -> dict[str, Any]:
    """Predict the test samples on one device."""
    samples = predicted_samples(settings, flags.test_datasets)
    load = _load(settings)
    if load is None or not samples:
        raise UsageError("test needs weights in --load, and a sample in the model's test_datasets")
    options = dataclasses.replace(options, per_device_batch_size=None, num_devices=None, strategy="single")
    if load.experiment:
        # The run's own recipe has the network, so the job line need not repeat the sizes that it was trained with.
        fields = {"dtype": dict(assignments(options.set))["dtype"], **dict(assignments(flags.set))}
        options = Options(model_dir=str(load.experiment), checkpoint=load.checkpoint, device=options.device, set=fields)
    else:
        options = dataclasses.replace(options, weights=str(load.path))
    recipe = start_job(options, from_run=True, alone=True).recipe
    require_samples(samples, _DATA_ADVICE)
    require_physics_packages()
    if options.weights:
        require_whole_fit(recipe)

    folder = _output_folder(flags)
    results = {}
    for sample in samples:
        predictions = folder / "preds_test" / sample.name
        results[sample.name] = _predict(options, sample, predictions)
        if _makes_plots(settings):
            draw_sample(sample, predictions, recipe, folder / "plots_test" / sample.name)
    return {"experiment": str(folder), "datasets": results}


def _predict(options: Options, sample: Sample, output: Path) -> dict[str, Any]:
    fields = {**dict(assignments(options.set)), **sample.prediction_fields()}
    inputs = [str(path) for path in sample.folders()]
    return run_prediction(dataclasses.replace(options, set=fields), inputs, str(output))


def _search(flags: Namespace, settings: Parameters, options: Options) -> dict[str, Any]:
    """Search with `tf-examples tune`, under the model's `raytune` settings."""
    if flags.experiment_dir or flags.test_datasets or settings.get("load", None) or _makes_plots(settings):
        raise UsageError("ray-hpo takes no --experiment-dir, --test-datasets, --load or --make-plots")
    validations = max(1, settings.positive("num_steps", 100_000) // settings.positive("val_freq", 10_000))
    search = searches.ray_settings(settings.section("raytune"), validations)
    search |= {"search": flags.search, "space": flags.space, "trials": flags.raytune_num_samples}
    folder = searches.ray_folder(settings.get("raytune.local_dir", None, kind=str), flags.name)
    return searches.run_tune(options, folder, search)


def _load(settings: Parameters) -> Load | None:
    text = settings.get("load", None, kind=str)
    return Load.find(text) if text else None


def _makes_plots(settings: Parameters) -> bool:
    return settings.get("make_plots", False, kind=bool)


def _output_folder(flags: Namespace) -> Path:
    if flags.experiment_dir:
        return Path(flags.experiment_dir)
    name = f"{flags.prefix}{flags.model_name}_{flags.production_name}"
    return experiments.new_experiment(name, flags.experiments_dir)
