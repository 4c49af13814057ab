"""tf-examples train"""

from __future__ import annotations

from tf_examples.cli.flags import FlagValues, define_options, options_from, print_result


def define(flags: FlagValues) -> None:
    define_options(flags, leave_out=["checkpoint"])


def run(flags: FlagValues, arguments: list[str]) -> None:
    from tf_examples.api import run_training

    print_result(lambda: run_training(options_from(flags)))
