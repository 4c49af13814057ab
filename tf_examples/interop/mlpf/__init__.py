"""tf-examples mlpf: the command line of particleflow's `pipeline.py`, on this engine."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import Any

from tf_examples.cli.flags import HELP_FLAGS, FlagValues, add_flag, describe, parse, print_result
from tf_examples.errors import UsageError, suggest

# Name as upstream spells it, short name, type, default, help.
Flag = tuple[str, str | None, type, Any, str]

_SET: Flag = ("set", None, list, [], "key=value for any recipe field. Repeatable.")
_CONFIG: Flag = ("config", "c", str, None, "One of particleflow's YAML files.")
_RUN: list[Flag] = [
    ("train-dir", None, str, None, "The experiment's folder."),
    ("config", None, str, None, "Take the data sets from this YAML file. Default: the experiment's own."),
    ("weights", None, str, None, "A weights file, or a file of checkpoints/. Default: the best checkpoint."),
    ("nevents", None, int, -1, "The most events from each data set; -1 leaves it to the YAML file."),
    ("customize", None, str, None, "pipeline_test, for a short check."),
    _SET,
]
# Command -> its module, what it does, and its flags.
_COMMANDS: dict[str, tuple[str, str, list[Flag]]] = {
    "train": (
        "training",
        "Train from a YAML file, into a new folder of experiments/.",
        [
            _CONFIG,
            ("weights", "w", str, None, "An experiment, or a checkpoint in one, to resume; or weights to start from."),
            ("ntrain", None, int, None, "The first so many training events of each data set."),
            ("ntest", None, int, None, "The first so many test events of each data set."),
            ("nepochs", None, int, None, "The last epoch."),
            ("prefix", "p", str, "", "Goes before the folder's name."),
            ("plot-freq", None, int, None, "0 leaves the physics out of each epoch's evaluation."),
            ("customize", None, str, None, "pipeline_test, for a short check."),
            ("jobid", "j", str, None, "Written into JOBID.txt."),
            ("horovod-enabled", "m", bool, False, "Use Horovod."),
            ("habana-enabled", "g", bool, False, "Use the HPU."),
            ("benchmark_dir", "b", str, None, "Write throughput into result.json here; exp_dir is the experiment."),
            ("batch-multiplier", None, float, 1.0, "Scales each device's batch."),
            ("num-cpus", None, int, None, "Threads."),
            ("seeds", None, bool, True, "No effect: a run is always seeded."),
            ("recreate", "r", bool, False, "No effect: a new folder is always made."),
            ("comet-offline", None, bool, False, "No effect: nothing is sent to Comet."),
            ("comet-exp-name", None, str, None, "No effect: nothing is sent to Comet."),
            _SET,
        ],
    ),
    "evaluate": ("results", "Write each evaluation data set's predictions, and model.onnx.", _RUN),
    "plots": (
        "results",
        "Draw the loss curves, and the physics of what `evaluate` wrote.",
        [_RUN[0], ("max-files", None, int, None, "No effect: each data set is one file.")],
    ),
    "infer": (
        "results",
        "Time inference on one device.",
        [
            *_RUN,
            ("bs", None, int, 1, "Events in a batch."),
            ("num-runs", None, int, 2, "Passes over the events. The first is not scored."),
            ("output", "o", str, None, "A JSON file to add the result to."),
            ("cpus", None, int, None, "Threads."),
            ("verbose", None, int, 0, "No effect: each pass prints one line."),
        ],
    ),
    "find-lr": (
        "training",
        "Plot the loss over 200 steps in which the rate rises from 1e-7 to 1e-2.",
        [
            _CONFIG,
            ("outdir", "o", str, ".", "The picture's folder."),
            ("figname", "n", str, "lr_finder.jpg", "The picture's name."),
            ("logscale", "l", bool, False, "A logarithmic loss axis."),
            _SET,
        ],
    ),
    "simulate": (
        "simulation",
        "Write a data set from Pythia 8 and a fast detector simulation.",
        [
            ("data_dir", None, str, None, "Where data sets are kept. Default: TFDS_DATA_DIR."),
            ("process", None, str, "ttbar", "ttbar, qq, ww_fullhad or zh_tautau."),
            ("ntrain", None, int, 20_000, "Training events."),
            ("ntest", None, int, 2000, "Test events."),
            ("seed", None, int, 0, "Fixes the events."),
        ],
    ),
}


def main(arguments: Sequence[str]) -> None:
    if not arguments or arguments[0] in HELP_FLAGS:
        rows = "\n".join(f"  {name:<9} {text}" for name, (_, text, _) in _COMMANDS.items())
        print(f"usage: tf-examples mlpf COMMAND [FLAGS]\n\n{rows}")
        return
    name, *rest = arguments
    if name not in _COMMANDS:
        raise UsageError(f"unknown command mlpf {name}; {suggest(name, _COMMANDS)}")
    (module, text, defined), flags = _COMMANDS[name], FlagValues()
    for flag, short, kind, default, explanation in defined:
        add_flag(flags, flag, kind, default, explanation, short_name=short)
    if HELP_FLAGS.intersection(rest):
        print(f"usage: tf-examples mlpf {name} [FLAGS]\n\n{text}\n\n{describe(flags)}")
        return
    if positional := parse(flags, rest):
        raise UsageError(f"unexpected argument {positional[0]!r}")
    work = getattr(importlib.import_module(f"{__package__}.{module}"), name.replace("-", "_"))
    print_result(lambda: work(flags))
