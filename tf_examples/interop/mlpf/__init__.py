"""`tf-examples mlpf`: the command line of particleflow's `pipeline.py`, on this engine.

The commands of version 1.6 are listed here, and `spec/` has the job line of version 3. TensorFlow reads its settings
when it is imported, so they import what needs it only after their job has started.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tf_examples.cli.flags import HELP_FLAGS, FlagValues, print_result
from tf_examples.errors import UsageError, suggest
from tf_examples.interop.flags import Flag, parse_flags, print_help
from tf_examples.interop.mlpf import evaluate, find_lr, housekeeping, infer, plots, searches, simulate, train
from tf_examples.interop.mlpf.spec import commands as spec_commands
from tf_examples.interop.mlpf.spec.arguments import COMMANDS as SPEC_COMMANDS
from tf_examples.interop.mlpf.spec.arguments import parse_arguments


@dataclass(frozen=True)
class _Command:
    summary: str
    flags: Sequence[Flag]
    run: Callable[[FlagValues], dict[str, Any]]


_POINTS_TO_REPORT = "Print the `tf-examples report` command that summarises a search."
_SPEC_USAGE = "tf-examples mlpf --spec-file FILE --production NAME --model-name NAME"
_COMMANDS = {
    "train": _Command("Train from a YAML file, into a new folder of experiments/.", train.FLAGS, train.run),
    "evaluate": _Command("Write each evaluation data set's predictions, and model.onnx.", evaluate.FLAGS, evaluate.run),
    "plots": _Command("Draw the loss curves and the physics of any MLPF run.", plots.FLAGS, plots.run),
    "infer": _Command("Time inference on one device.", infer.FLAGS, infer.run),
    "find-lr": _Command(
        "Plot the loss over 200 steps in which the rate rises from 1e-7 to 1e-2.", find_lr.FLAGS, find_lr.run
    ),
    "hypertune": _Command("Search the network's sizes with `tune`.", searches.HYPERTUNE_FLAGS, searches.hypertune),
    "raytune": _Command("Search the fields of --search with `tune`.", searches.RAYTUNE_FLAGS, searches.raytune),
    "raytune-analysis": _Command(_POINTS_TO_REPORT, searches.ANALYSIS_FLAGS, searches.point_to_report),
    "count-skipped": _Command(_POINTS_TO_REPORT, searches.ANALYSIS_FLAGS[:1], searches.point_to_report),
    "delete-all-but-best-ckpt": _Command(
        "Keep only the weights with the lowest loss.", housekeeping.DELETE_FLAGS, housekeeping.delete_all_but_best
    ),
    "test-datasets": _Command(
        "Find the YAML file's data sets, and count their events.", housekeeping.COUNT_FLAGS, housekeeping.count_events
    ),
    "simulate": _Command(
        "Write a data set from Pythia 8 and a fast detector simulation.", simulate.FLAGS, simulate.run
    ),
}


def main(arguments: Sequence[str]) -> None:
    """Run the command that `arguments` start with, and print its result."""
    if not arguments or arguments[0] in HELP_FLAGS:
        rows = "\n".join(f"  {name:<25} {command.summary}" for name, command in _COMMANDS.items())
        print(f"usage, as in particleflow 1.6: tf-examples mlpf COMMAND [FLAGS]\n\n{rows}\n")
        print(f"usage, as in particleflow 3: {_SPEC_USAGE} {{{','.join(SPEC_COMMANDS)}}} [FLAGS]")
        return
    name, *rest = arguments
    if name.startswith("-"):
        spec_commands.main(arguments)
        return
    command = _command_named(name, rest)
    if HELP_FLAGS.intersection(rest):
        print_help(f"mlpf {name}", command.summary, command.flags)
        return
    flags = parse_flags(command.flags, rest)
    print_result(lambda: command.run(flags))


def device_and_strategy(arguments: Sequence[str]) -> tuple[str, str]:
    """Check a line's flags without running it, and return the `--device` and the `--strategy` that they stand for."""
    name, *rest = arguments or [""]
    if name.startswith("-"):
        _, settings = parse_arguments(arguments)
        return "cpu" if settings.get("gpus") == 0 else "auto", "auto"
    flags = parse_flags(_command_named(name, rest).flags, rest)
    given = {flag for flag in flags if flags[flag].value is True}
    return "hpu" if "habana-enabled" in given else "auto", "horovod" if "horovod-enabled" in given else "auto"


def _command_named(name: str, rest: Sequence[str]) -> _Command:
    names_spec_file = any(word.startswith("--spec-file") for word in rest)
    if name in SPEC_COMMANDS and (names_spec_file or name not in _COMMANDS):
        raise UsageError(f"as in particleflow 3, these flags come before the command: {_SPEC_USAGE} {name}")
    if name not in _COMMANDS:
        raise UsageError(f"unknown command mlpf {name}; {suggest(name, _COMMANDS)}")
    return _COMMANDS[name]
