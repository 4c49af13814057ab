"""Parses the job line. It has flags on both sides of the command, and takes any setting of the file as a flag."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from tf_examples.config.resolve import assignments
from tf_examples.errors import UsageError

COMMANDS = ("train", "test", "ray-train", "ray-hpo")

_EPILOG = (
    "Any setting of the model can follow the command, as in --data_config 1, --num_steps 1000 or "
    "--model.attention.num_convs 2."
)
# The flags that only set the file's key of the same name.
_SETTING_FLAGS = (
    "data_dir",
    "gpus",
    "load",
    "compile",
    "comet",
    "comet_offline",
    "dtype",
    "make_plots",
    "num_steps",
    "lr",
)


class _Parser(argparse.ArgumentParser):
    """particleflow uses argparse, and its own scripts count on it to read `--production` as `--production-name`."""

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see `tf-examples mlpf --spec-file FILE --help`")


def parse_arguments(arguments: Sequence[str]) -> tuple[argparse.Namespace, dict[str, Any]]:
    """Return the flags, and the settings that the line changes, under their dotted keys."""
    if any(word.partition("=")[0] == "--config" for word in arguments):
        raise UsageError(
            "a line that starts with flags is read as particleflow 3's, which takes --spec-file. In version 1.6 the "
            "command comes first, as in `train --config FILE`. The PyTorch files of the versions between are not read"
        )
    flags, others = _parser().parse_known_args(arguments)
    given = {name: value for name, value in vars(flags).items() if name in _SETTING_FLAGS and value is not None}
    return flags, given | _settings(others)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="tf-examples mlpf", description="The job line of particleflow 3.", epilog=_EPILOG)
    parser.add_argument("--spec-file", required=True, help="Such as particleflow_spec.yaml.")
    parser.add_argument("--model-name", required=True, help="One of the file's models.")
    parser.add_argument("--production-name", required=True, help="One of the file's productions.")
    parser.add_argument("--data-dir", help="Where the data sets are. Default: tfds in the production's workspace.")
    parser.add_argument("--experiment-dir", help="The run folder. Default: a new one in --experiments-dir.")
    parser.add_argument("--experiments-dir", default="experiments", help="Where new run folders go.")
    parser.add_argument("--prefix", default="", help="Goes before a new folder's name.")
    parser.add_argument("--pipeline", action="store_true", help="A tiny network on one part of ttbar, for a check.")

    shared = _Parser(add_help=False)
    shared.add_argument("--gpus", type=int, help="The number of accelerators, of any kind; 0 is the CPU.")
    shared.add_argument("--load", help="An experiment, one of its checkpoints, or weights in safetensors.")
    shared.add_argument("--dtype", help="float32, float16 or bfloat16.")
    shared.add_argument("--test-datasets", nargs="+", default=[], help="Predict only these of the test samples.")
    shared.add_argument("--make-plots", action="store_true", default=None, help="Draw the test samples' physics.")
    shared.add_argument("--compile", action="store_true", default=None, help="Compile with XLA.")
    shared.add_argument("--comet", action="store_true", default=None, help="Refused: nothing is sent to Comet.")
    shared.add_argument("--comet-offline", action="store_true", default=None, help="No effect without --comet.")
    shared.add_argument("--set", action="append", default=[], help="key=value for any recipe field. Repeatable.")
    ray = _Parser(add_help=False)
    ray.add_argument("--ray-gpus", type=int, dest="gpus", help="The same as --gpus.")
    ray.add_argument("--ray-cpus", type=int, help="Threads.")
    ray.add_argument("--ray-local", action="store_true", help="Run on this host.")

    commands = parser.add_subparsers(dest="command", required=True)
    train = commands.add_parser("train", parents=[shared], epilog=_EPILOG, help="Train, and predict the test samples.")
    train.add_argument("--num-steps", type=int, help="The length of the run.")
    train.add_argument("--lr", type=float, help="The peak learning rate.")
    commands.add_parser("test", parents=[shared], epilog=_EPILOG, help="Predict the test samples.")
    commands.add_parser("ray-train", parents=[shared, ray], epilog=_EPILOG, help="With --ray-local, the same as train.")
    search = commands.add_parser("ray-hpo", parents=[shared, ray], epilog=_EPILOG, help="Run `tf-examples tune`.")
    search.add_argument("--name", required=True, help="The name of the search's folder.")
    search.add_argument("--raytune-num-samples", type=int, help="The number of trials.")
    search.add_argument("--search", action="append", default=[], help="KEY=VALUES, as in `tf-examples tune`.")
    search.add_argument("--space", help="A YAML file of such keys, as in `tf-examples tune`.")
    return parser


def _settings(words: Sequence[str]) -> dict[str, Any]:
    """Read `--key value`, `--key=value`, `key=value`, and a bare `--key`, which means true."""
    pairs = []
    remaining = list(words)
    while remaining:
        word = remaining.pop(0)
        key, equals_sign, value = word.removeprefix("--").partition("=")
        if not (equals_sign or word.startswith("--")):
            raise UsageError(f"unexpected argument {word!r}; a setting is written --key value")
        if not equals_sign:
            has_value = remaining and not remaining[0].startswith("--") and "=" not in remaining[0]
            value = remaining.pop(0) if has_value else "true"
        pairs.append(f"{key.replace('-', '_')}={'null' if value == 'None' else value}")
    return dict(assignments(pairs))
