"""Chooses the command, and turns its outcome into output and an exit status."""

from __future__ import annotations

import importlib
import os
import sys
import traceback
from collections.abc import Sequence
from typing import NoReturn

from tf_examples import __version__
from tf_examples.cli.flags import HELP_FLAGS, FlagValues, describe, parse
from tf_examples.distributed.leaving import leave, leave_on
from tf_examples.errors import Failure, UsageError, suggest

COMMANDS = {
    "train": "Train a model, evaluate it and save it. Run again on the same --model_dir, it resumes.",
    "evaluate": "Score the run in --model_dir, or --model with --weights.",
    "predict": "Run a trained model on --input files or folders.",
    "export": "Write a trained model as SavedModel or ONNX, and check the result.",
    "prepare": "Check the data and build its index ahead of a job.",
    "tune": "Search recipe fields for the best score. Run again on the same --model_dir, it resumes.",
    "launch": "Start several ranks of a command, or print the script or manifest that would.",
    "benchmark": "Measure steady-state training throughput, and its scaling over ranks.",
    "report": "Write one HTML page with the curves, differences and pictures of run folders.",
    "list": "Show the models, with their presets, tasks and recipes.",
    "doctor": "Show what this machine can do, and how to fix what it cannot.",
    "habana": "Run a command line of one of Habana's TensorFlow scripts.",
    "resnet": "The same as `habana resnet`.",
    "mlpf": "Run a command line of particleflow's pipeline, or simulate events.",
    "install": "`install horovod` builds Horovod into this environment.",
}
# The modules of these commands parse other projects' flags, in their own `main(arguments)`. Every other command is a
# module of this package with `define(flags)` and `run(flags, arguments)`.
_OTHER_PROJECTS = {"habana": "tf_examples.interop.habana", "mlpf": "tf_examples.interop.mlpf"}
# The commands that take arguments besides flags. Their modules have a `USAGE` line.
_WITH_ARGUMENTS = ("launch", "report", "install")
# What a shell reports for SIGINT and SIGPIPE.
_INTERRUPTED_STATUS = 130
_BROKEN_PIPE_STATUS = 141


def main(argv: Sequence[str] | None = None) -> NoReturn:
    """Run a command line, and exit with its status."""
    try:
        status = dispatch(sys.argv[1:] if argv is None else argv)
    except Failure as failure:
        leave_on(failure)
    except KeyboardInterrupt:
        leave(_INTERRUPTED_STATUS, "interrupted", on_every_rank=True)
    except BrokenPipeError:
        os._exit(_BROKEN_PIPE_STATUS)
    except Exception:
        traceback.print_exc()
        leave(1, "error: the run failed", on_every_rank=True)
    sys.exit(status)


def dispatch(arguments: Sequence[str]) -> int:
    """Run the command that `arguments` start with, and return its exit status. Failures are raised."""
    if not arguments or arguments[0] in (*HELP_FLAGS, "help"):
        print(_overview(), file=sys.stdout if arguments else sys.stderr)
        return 0 if arguments else UsageError.exit_status
    name, *rest = arguments
    if name == "--version":
        print(f"tf-examples {__version__}")
        return 0
    if name not in COMMANDS:
        raise UsageError(f"unknown command {name}; {suggest(name, COMMANDS)}")
    if name == "resnet":
        return dispatch(["habana", *arguments])
    if name in _OTHER_PROJECTS:
        return importlib.import_module(_OTHER_PROJECTS[name]).main(rest) or 0
    return _run_command(name, rest)


def _run_command(name: str, arguments: list[str]) -> int:
    command = importlib.import_module(f"{__package__}.{name}")
    flags = FlagValues()
    command.define(flags)
    # What follows `--` belongs to the program that `launch` starts.
    own_arguments = arguments[: arguments.index("--")] if "--" in arguments else arguments
    if HELP_FLAGS.intersection(own_arguments):
        usage = command.USAGE if name in _WITH_ARGUMENTS else "[FLAGS]"
        print(f"usage: tf-examples {name} {usage}\n\n{COMMANDS[name]}\n\n{describe(flags)}")
        return 0
    positional = parse(flags, arguments, _advice_for_old_flag if name == "train" else None)
    if positional and name not in _WITH_ARGUMENTS:
        raise UsageError(f"unexpected argument {positional[0]!r}; flags are written --name=value")
    return command.run(flags, positional) or 0


def _advice_for_old_flag(name: str, arguments: Sequence[str]) -> str | None:
    from tf_examples.interop.habana.scripts import advice_for_old_flag

    return advice_for_old_flag(name, arguments)


def _overview() -> str:
    rows = "\n".join(f"  {name:<10} {text}" for name, text in COMMANDS.items())
    return (
        f"usage: tf-examples COMMAND [FLAGS]\n\n{rows}\n\n"
        "`tf-examples COMMAND --help` shows a command's flags. To begin: tf-examples train --model=resnet --recipe=demo"
    )
