"""tf-examples predict"""

from __future__ import annotations

from tf_examples.cli.flags import FlagValues, add_flag, define_options, options_from, print_result

# What has no bearing on a trained model that one process runs.
TRAINING_ONLY = (
    "data_dir",
    "dataset",
    "train_data",
    "eval_data",
    "image_dir",
    "mask_dir",
    "strategy",
    "num_devices",
    "jit",
    "per_device_batch_size",
    "accumulation_steps",
    "epochs",
    "steps",
    "learning_rate",
    "checkpoint_steps",
    "sync_batch_norm",
    "shard_optimizer",
    "loggers",
    "dry_run",
    "profile_steps",
    "world_size",
    "connect_timeout",
    "compile_timeout",
    "step_timeout",
)


def define(flags: FlagValues) -> None:
    """Add the command's flags."""
    add_flag(flags, "input", list, [], "A file, a folder or a glob. Repeatable.")
    add_flag(flags, "output", str, None, "The folder to write into. Default: predictions, in the run folder or here.")
    define_options(flags, leave_out=TRAINING_ONLY)


def run(flags: FlagValues, arguments: list[str]) -> None:
    """Predict, and print what was written."""
    from tf_examples.jobs import run_prediction

    print_result(lambda: run_prediction(options_from(flags), flags.input, flags.output))
