"""tf-examples export"""

from __future__ import annotations

from tf_examples.cli.flags import FlagValues, add_flag, define_options, options_from, print_result
from tf_examples.cli.predict import TRAINING_ONLY


def define(flags: FlagValues) -> None:
    """Add the command's flags."""
    add_flag(flags, "format", str, "saved_model", "saved_model, onnx or transformers, or several with commas.")
    add_flag(flags, "output", str, None, "The folder to write into. Default: export, in the run folder or here.")
    define_options(flags, leave_out=[*TRAINING_ONLY, "device", "dtype", "batch_size"])


def run(flags: FlagValues, arguments: list[str]) -> None:
    """Export, and print what was written."""
    from tf_examples.jobs import run_export

    print_result(lambda: run_export(options_from(flags), flags.format.split(","), flags.output))
