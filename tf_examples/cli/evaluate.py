"""tf-examples evaluate"""

from __future__ import annotations

from tf_examples.cli.flags import FlagValues, define_options, options_from, print_result


def define(flags: FlagValues) -> None:
    define_options(flags)


def run(flags: FlagValues, arguments: list[str]) -> None:
    from tf_examples.api import run_evaluation

    print_result(lambda: run_evaluation(options_from(flags)))
