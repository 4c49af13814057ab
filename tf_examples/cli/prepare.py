"""tf-examples prepare"""

from __future__ import annotations

import dataclasses

from tf_examples.cli.flags import FlagValues, add_flag, define_options, options_from, print_result

# Image classification's reader serves when no model is named.
_DEFAULT_MODEL = "resnet"


def define(flags: FlagValues) -> None:
    """Add the command's flags."""
    add_flag(flags, "output", str, None, "The PNG file or the folder for the picture of examples. Default: the cache.")
    define_options(flags, leave_out=["checkpoint", "loggers", "dry_run"])


def run(flags: FlagValues, arguments: list[str]) -> None:
    """Check the data, and print what was found."""
    from tf_examples.jobs import run_preparation

    options = options_from(flags)
    if not (options.model or options.recipe or options.model_dir):
        options = dataclasses.replace(options, model=_DEFAULT_MODEL)
    print_result(lambda: run_preparation(options, flags.output))
