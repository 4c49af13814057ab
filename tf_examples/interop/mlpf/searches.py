"""particleflow's searches, which were Keras Tuner's and Ray Tune's, as settings of `tf-examples tune`."""

from __future__ import annotations

import dataclasses
import math
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

from tf_examples.cli.flags import FlagValues
from tf_examples.config.options import Options
from tf_examples.config.resolve import assignments
from tf_examples.console import say
from tf_examples.distributed.world import discover
from tf_examples.errors import UsageError
from tf_examples.interop.flags import Flag, flag_value
from tf_examples.interop.mlpf import common
from tf_examples.interop.mlpf.configuration import MOMENTUM_TERMS, validation_sample
from tf_examples.interop.mlpf.parameters import Parameters
from tf_examples.interop.mlpf.translation import batch_limits
from tf_examples.tuning.command import run_search
from tf_examples.tuning.settings import SearchSettings
from tf_examples.tuning.space import read_space

_SHARED_FLAGS = (
    common.CONFIG,
    common.NTRAIN,
    common.NTEST,
    Flag("search", list, [], "KEY=VALUES for a recipe field to search, as in `tf-examples tune`. Repeatable."),
    Flag("space", str, None, "A YAML file of such fields, as in `tf-examples tune`."),
    Flag("trials", int, None, "The number of trials."),
    common.SET,
)
HYPERTUNE_FLAGS = (
    *_SHARED_FLAGS,
    Flag("outdir", str, None, "The search's folder. A search that is there goes on.", short_name="o"),
    Flag("recreate", bool, False, "Insist on a new search.", short_name="r"),
    Flag("num-cpus", int, None, "Threads."),
)
RAYTUNE_FLAGS = (
    *_SHARED_FLAGS,
    common.NEPOCHS,
    Flag("name", str, None, "The name of the search's folder.", short_name="n"),
    Flag("tune_result_dir", str, None, "Where that folder is. Default: raytune.local_dir, or else ray_results."),
    Flag("cpus", int, None, "Threads."),
    Flag("gpus", int, None, "The accelerators of each trial; 0 is the CPU. Default: all that there are."),
    Flag("local", bool, False, "No effect: start the command once for each worker.", short_name="l"),
    Flag("resume", bool, False, "No effect: a search always goes on in its folder.", short_name="r"),
    Flag("seeds", bool, False, "No effect: a trial is always seeded.", short_name="s"),
    Flag("comet-online", bool, False, "Refused: nothing is sent to Comet."),
    Flag("comet-exp-name", str, None, "No effect without --comet-online."),
)
ANALYSIS_FLAGS = (
    Flag("exp_dir", str, None, "The search's folder.", short_name="d"),
    Flag("save", bool, False, "No effect: the report is always a file.", short_name="s"),
    Flag("skip", int, 0, "No effect: the report draws whole curves.", short_name="k"),
    Flag("metric", str, "val_loss", "No effect: the report ranks by the search's own metric."),
    Flag("mode", str, "min", "No effect: the report ranks by the search's own metric."),
)

_MODEL_BASED_SEARCHES = ("bayes", "bohb", "hyperopt", "nevergrad", "scikit")
# The limits of `tune`.
_MOST_EVALUATIONS = 1000
_LATEST_PRUNING = 0.99
_DROPOUT_RATES = [0.0, 0.1, 0.2]


def hypertune(flags: FlagValues) -> dict[str, Any]:
    """Search the choices that are built into particleflow's `hypertune`, unless the flags give others."""
    file = common.configuration(flags)
    if not flags.outdir:
        raise UsageError("--outdir is missing")
    folder = Path(flags.outdir)
    if flags.recreate and folder.is_dir() and any(folder.iterdir()):
        raise UsageError(f"--recreate deletes nothing here; remove {folder} yourself, or choose another --outdir")
    common.use_threads(flag_value(flags, "num-cpus"))
    search, fields = _keras_tuner_settings(file.section("hypertune"))
    search |= _search_flags(flags)
    if not (flags.search or flags.space):
        search["search"] = _built_in_space(file, kept=common.with_set_flags({}, flags))
    return run_tune(_options(file, flags, fields, search), folder, search)


def raytune(flags: FlagValues) -> dict[str, Any]:
    """Search with the scheduler and the algorithm of the file's `raytune` section."""
    file = common.configuration(flags)
    if not flags.name:
        raise UsageError("--name is missing")
    if flag_value(flags, "comet-online"):
        raise UsageError(
            "--comet-online is not supported; --set 'loggers=[wandb]' or 'loggers=[mlflow]' logs elsewhere"
        )
    common.use_threads(flags.cpus)
    section = file.section("raytune")
    epochs = file.positive("setup.num_epochs") if flags.nepochs is None else flags.nepochs
    epochs = min(epochs, _most_reports(section))
    search = ray_settings(section, epochs) | _search_flags(flags)
    options = _options(file, flags, {"epochs": epochs}, search)
    if flags.gpus is not None:
        options = dataclasses.replace(options, **common.card_options(flags.gpus))
    folder = ray_folder(flags.tune_result_dir or section.get("local_dir", None, kind=str), flags.name)
    return run_tune(options, folder, search)


def point_to_report(flags: FlagValues) -> NoReturn:
    """Answer `raytune-analysis` and `count-skipped` with the command that does their job."""
    folder = shlex.quote(flags.exp_dir or "SEARCH_FOLDER")
    raise UsageError(
        "a search is summarised by the report, which ranks its trials by the search's metric and shows those that "
        f"failed or were pruned. Run\n  tf-examples report {folder}"
    )


def ray_settings(section: Parameters, reports: int) -> dict[str, Any]:
    """Return the settings of `tune` for a `raytune` section of either version.

    Args:
        section: The section.
        reports: How often a whole trial is validated, which is Ray's unit of time.
    """
    if reports > _most_reports(section):
        raise section.error(f"{section.get('sched')}.max_t", f"is less than a trial's {reports} validations")
    algorithm = section.one_of("search_alg", (None, *_MODEL_BASED_SEARCHES), None)
    search = {
        "metric": _metric(section, "default_metric"),
        "direction": section.one_of("default_mode", ("min", "max"), "min"),
        "sampler": "random",
        "pruner": "none",
    }
    if algorithm:
        say(f"note: search_alg {algorithm} becomes Optuna's tree-structured Parzen estimator")
        search |= {"sampler": "tpe", "random_trials": section.positive(f"{algorithm}.n_random_steps", None)}

    scheduler = section.one_of("sched", (None, "asha", "hyperband"), None)
    section.one_of("asha.brackets", [1], 1)
    first_chance = section.positive("asha.grace_period", 1) if scheduler == "asha" else 1
    if scheduler and first_chance < reports:
        search |= _pruning(scheduler, section.positive(f"{scheduler}.reduction_factor", 4), first_chance, reports)
    return search


def ray_folder(parent: str | None, name: str) -> Path:
    """Return the folder of a named search."""
    return Path(parent or "ray_results", name)


def run_tune(options: Options, folder: Path, search: Mapping[str, Any]) -> dict[str, Any]:
    """Run `tf-examples tune` with these settings of its own. The searched fields take the place of the file's."""
    if not (search["search"] or search["space"]):
        raise UsageError(
            "particleflow's search space is Python code in mlpf/raytune, which is not read. Name the recipe fields to "
            "search with `tf-examples tune`, by adding to this command, for example,\n"
            "  --search optimizer.learning_rate=1e-5..1e-2:log --search model.dropout=0,0.1"
        )
    searched = read_space(search["search"], search["space"])
    fields = {key: value for key, value in assignments(options.set) if key not in searched}
    fields["best_metric"] = search["metric"]
    if "model.width" in searched:
        fields.pop("model.encoder_width", None)  # it follows the width, as the residual blocks need
    if "optimizer.learning_rate" in searched and fields.get("schedule.end_rate"):
        say(f"note: schedule.end_rate is {fields['schedule.end_rate']:g} in every trial, whatever its peak rate")
    if "batch_size" in searched:
        options = dataclasses.replace(options, per_device_batch_size=None)
    options = dataclasses.replace(options, set=fields, model_dir=str(folder))
    return run_search(options, SearchSettings(**search))


def _search_flags(flags: FlagValues) -> dict[str, Any]:
    trials = {} if flags.trials is None else {"trials": flags.trials}
    return {"search": flags.search, "space": flags.space, **trials}


def _options(file: Parameters, flags: FlagValues, fields: Mapping[str, Any], search: Mapping[str, Any]) -> Options:
    elements = batch_limits(file, 1).elements
    changes = {
        "data.train_events": flags.ntrain,
        "data.eval_events": flags.ntest,
        "data.max_batch_elements": elements and elements * discover().size,
        "model.weights": file.get("setup.weights", None, kind=str),
        "physics_events": validation_sample(file).measured_events if search["metric"].startswith("val_") else 0,
        **fields,
    }
    return common.training_options(file, common.with_set_flags(changes, flags))


def _most_reports(section: Parameters) -> int:
    scheduler = section.one_of("sched", (None, "asha", "hyperband"), None)
    return section.positive(f"{scheduler}.max_t", sys.maxsize)


def _pruning(pruner: str, reduction_factor: int, first_chance: int, reports: int) -> dict[str, Any]:
    return {
        "pruner": pruner,
        "reduction_factor": reduction_factor,
        "evaluations": min(reports, _MOST_EVALUATIONS),
        "prune_after": min(first_chance / reports, _LATEST_PRUNING),
    }


def _metric(section: Parameters, key: str) -> str:
    """The physics metrics have particleflow's names here too, and the losses have others."""
    name = section.get(key, "val_loss", kind=str)
    losses = {f"val_{term}_loss": f"loss/{term}" for term in ("cls", "charge", *MOMENTUM_TERMS)} | {"val_loss": "loss"}
    if name not in losses and not name.startswith(("val_jet_", "val_met_")):
        raise section.error(key, f"is {name}; supported are val_loss, its terms, val_jet_* and val_met_*")
    return losses.get(name, name)


def _keras_tuner_settings(hypertune: Parameters) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the settings of `tune`, and the recipe fields that go with them."""
    algorithm = hypertune.one_of("algorithm", ("random", "bayesian", "hyperband"))
    section = hypertune.section(algorithm)
    search: dict[str, Any] = {"metric": _metric(section, "objective"), "sampler": "random", "pruner": "none"}
    if algorithm == "bayesian":
        say("note: the Bayesian search becomes Optuna's tree-structured Parzen estimator")
        search |= {"sampler": "tpe", "random_trials": section.positive("num_initial_points", None)}
    if algorithm != "hyperband":
        return search | {"trials": section.positive("max_trials")}, {}

    section.one_of("executions_per_trial", [1], 1)
    epochs = section.positive("max_epochs")
    factor = section.positive("factor", 3)
    if factor < 2:
        raise section.error("factor", "must be at least 2")
    # Each of Hyperband's brackets starts as many trials as fit the same budget (Li et al., 2018).
    brackets = 1 + math.floor(math.log(epochs, factor) + 1e-9)
    trials = sum(math.ceil(brackets / (rounds + 1) * factor**rounds) for rounds in range(brackets))
    search["trials"] = trials * section.positive("iterations", 1)
    if epochs > 1:
        search |= _pruning("hyperband", factor, 1, epochs)
    return search, {"epochs": epochs}


def _built_in_space(file: Parameters, kept: Mapping[str, Any]) -> dict[str, list[Any]]:
    """The choices of particleflow's `hypertune`, without the fields that `--set` fixes."""
    if file.get("parameters.model") != "gnn_dense":
        raise UsageError("hypertune's own choices are for the graph network; give --search or --space")
    axes = file.positive("parameters.combined_graph_layer.distance_dim")
    space: dict[str, list[Any]] = {
        "model.width": [128, 256, 512, 1024],
        "model.id_blocks": [1, 2, 3, 4, 5],
        "model.regression_blocks": [1, 2, 3, 4, 5],
        "model.dropout": _DROPOUT_RATES,
        "model.concatenate": [False, True],
        "model.skip_connection": [False, True],
        "model.distance_widths": [[width] * layers + [axes] for width in (64, 128, 256) for layers in (1, 2)],
        "model.graph.messages": [1, 2],
        "model.graph.bin_size": [160, 320, 640],
        "model.graph.distance_scale": [0.01, 0.1, 1.0],
        "model.graph.normalize_degrees": [False, True],
        "model.heads.dropout": _DROPOUT_RATES,
        "model.heads.layer_norm": [False, True],
    }
    if file.get("loss.event_loss", None) or file.get("loss.met_loss", None):
        space["loss.existence"] = ["soft", "always"]
    return {key: choices for key, choices in space.items() if key not in kept}
