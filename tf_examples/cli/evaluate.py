"""tf-examples evaluate"""

from __future__ import annotations

from tf_examples.cli.flags import FlagValues, define_options, options_from, print_result


def define(flags: FlagValues) -> None:
    """Add the command's flags."""
    define_options(flags, leave_out=["loggers", "dry_run"])


def run(flags: FlagValues, arguments: list[str]) -> None:
    """Evaluate, and print the result."""
    from tf_examples.jobs import run_evaluation

    print_result(lambda: run_evaluation(options_from(flags)))
