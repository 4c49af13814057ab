"""`tf-examples mlpf`: the command line of particleflow's `pipeline.py`, on this engine.

Each command is a module with its `FLAGS` and a function `run`. TensorFlow reads its settings when it is imported, so
they import what needs it only after their job has started.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tf_examples.cli.flags import HELP_FLAGS, FlagValues, print_result
from tf_examples.errors import UsageError, suggest
from tf_examples.interop.flags import Flag, parse_flags, print_help
from tf_examples.interop.mlpf import evaluate, find_lr, infer, plots, simulate, train


@dataclass(frozen=True)
class _Command:
    summary: str
    flags: Sequence[Flag]
    run: Callable[[FlagValues], dict[str, Any]]


_COMMANDS = {
    "train": _Command("Train from a YAML file, into a new folder of experiments/.", train.FLAGS, train.run),
    "evaluate": _Command("Write each evaluation data set's predictions, and model.onnx.", evaluate.FLAGS, evaluate.run),
    "plots": _Command("Draw the loss curves, and the physics of what `evaluate` wrote.", plots.FLAGS, plots.run),
    "infer": _Command("Time inference on one device.", infer.FLAGS, infer.run),
    "find-lr": _Command(
        "Plot the loss over 200 steps in which the rate rises from 1e-7 to 1e-2.", find_lr.FLAGS, find_lr.run
    ),
    "simulate": _Command(
        "Write a data set from Pythia 8 and a fast detector simulation.", simulate.FLAGS, simulate.run
    ),
}


def main(arguments: Sequence[str]) -> None:
    """Run the command that `arguments` start with, and print its result."""
    if not arguments or arguments[0] in HELP_FLAGS:
        rows = "\n".join(f"  {name:<9} {command.summary}" for name, command in _COMMANDS.items())
        print(f"usage: tf-examples mlpf COMMAND [FLAGS]\n\n{rows}")
        return
    name, *rest = arguments
    command = _command_named(name)
    if HELP_FLAGS.intersection(rest):
        print_help(f"mlpf {name}", command.summary, command.flags)
        return
    flags = parse_flags(command.flags, rest)
    print_result(lambda: command.run(flags))


def parse_command(arguments: Sequence[str]) -> FlagValues:
    """Return the flags of the command that `arguments` start with, without running it."""
    name, *rest = arguments or [""]
    return parse_flags(_command_named(name).flags, rest)


def _command_named(name: str) -> _Command:
    if name not in _COMMANDS:
        raise UsageError(f"unknown command mlpf {name}; {suggest(name, _COMMANDS)}")
    return _COMMANDS[name]
