"""tf-examples train"""

from __future__ import annotations

from tf_examples.cli.flags import FlagValues, define_options, options_from, print_result


def define(flags: FlagValues) -> None:
    """Add the command's flags."""
    define_options(flags, leave_out=["checkpoint"])


def run(flags: FlagValues, arguments: list[str]) -> None:
    """Train, and print the result."""
    from tf_examples.jobs import run_training

    print_result(lambda: run_training(options_from(flags)))
