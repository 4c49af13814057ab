"""`tf-examples resnet`: the command line of Habana's `resnet_ctl_imagenet_main.py`, translated to `train`."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tf_examples.cli.flags import HELP_FLAGS, FlagValues
from tf_examples.cli.main import COMMANDS, dispatch
from tf_examples.distributed.world import discover
from tf_examples.errors import UsageError
from tf_examples.interop.flags import parse_flags, print_help
from tf_examples.interop.habana_resnet_flags import IGNORED_FLAGS, all_flags

_CHOICES = {
    "optimizer": ("SGD", "LARS"),
    "lr_schedule": ("piecewise", "polynomial", "constant"),
    "distribution_strategy": ("off", "hpu"),
}
# The script's LARS falls back on Keras's epsilon.
_KERAS_EPSILON = 1e-7
# The script's polynomial schedule warms up for longer at a very large batch.
_WARMUP_EPOCHS = 5
_LARGE_BATCH = 32_768
_LARGE_BATCH_WARMUP_EPOCHS = 25


def main(arguments: Sequence[str]) -> int:
    """Print the `train` command that means the same as the script's `arguments`, run it, and return its exit status."""
    if HELP_FLAGS.intersection(arguments):
        print_help("resnet", COMMANDS["resnet"], all_flags())
        return 0
    flags = parse_flags(all_flags(), arguments)
    world = discover()
    command = translate(flags, world.size)
    if world.rank == 0:
        for name, reason in flags_without_effect(flags).items():
            print(f"note: --{name} has no effect: {reason}", file=sys.stderr)
        print(shlex.join(["tf-examples", *command]), file=sys.stdout if flags.dry_run else sys.stderr, flush=True)
    if flags.dry_run:
        return 0

    # The HPU's plug-in reads this variable to decide which operations it converts to bfloat16.
    if flags.dtype == "bf16" and flags.use_keras_mixed_precision:
        os.environ["TF_BF16_CONVERSION"] = "0"
    elif flags.dtype == "bf16" and flags.bf16_config_path:
        os.environ["TF_BF16_CONVERSION"] = flags.bf16_config_path
    return dispatch(command)


def translate(flags: FlagValues, ranks: int) -> list[str]:
    """Return the arguments of `tf-examples` that do what the script does with these flags, on `ranks` processes."""
    _check(flags)
    # The script's batch is global only under tf.distribute.
    batch_is_global = flags.distribution_strategy == "hpu"
    global_batch = flags.batch_size if batch_is_global else flags.batch_size * ranks
    data_dir = None if flags.use_synthetic_data else flags.jpeg_data_dir or flags.data_dir

    # In both tables, None leaves a setting out.
    options = {
        "model": "resnet50",
        "recipe": "reference",
        "data_dir": data_dir,
        "dataset": None if data_dir else "synthetic",
        "model_dir": flags.model_dir,
        "device": None if flags.device == "auto" else flags.device,
        "strategy": _strategy(flags),
        "dtype": flags.dtype,
        "jit": "on" if flags.enable_xla else None,
        "batch_size": flags.batch_size if batch_is_global else None,
        "per_device_batch_size": None if batch_is_global else flags.batch_size,
        "epochs": flags.train_epochs,
        "learning_rate": None if flags.lr_schedule == "piecewise" else flags.base_learning_rate,
        "seed": flags.global_seed,
        "profile_steps": flags.profile_steps,
    }
    recipe_fields = {
        **_optimizer_fields(flags),
        **_schedule_fields(flags, global_batch),
        "as_written": True,  # the script's schedule does not follow --train_epochs
        "loss.label_smoothing": flags.label_smoothing or None,
        "eval_epochs": flags.epochs_between_evals,
        "max_steps_per_epoch": flags.train_steps,
        "log_steps": flags.log_steps,
    }
    command = ["train"]
    command += [f"--{name}={value}" for name, value in options.items() if value is not None]
    command += [f"--set={key}={value}" for key, value in recipe_fields.items() if value is not None]
    command += [f"--set={assignment}" for assignment in flags.set]
    return command


def flags_without_effect(flags: FlagValues) -> dict[str, str]:
    """Return each flag that was given and does nothing, with the reason."""
    reasons = {}
    for reason, ignored in IGNORED_FLAGS.items():
        for flag in ignored:
            reasons[flag.name] = reason

    if flags.optimizer == "LARS":
        reasons["single_l2_loss_op"] = "LARS decays the weights itself"
    else:
        reasons |= dict.fromkeys(("momentum", "lars_epsilon"), "the reference's SGD ignores it too")
    schedule_ignores = f"the reference's {flags.lr_schedule} schedule ignores it too"
    if flags.lr_schedule != "polynomial":
        reasons |= dict.fromkeys(("warmup_epochs", "end_learning_rate", "lars_decay_epochs"), schedule_ignores)
    if flags.lr_schedule == "piecewise":
        reasons["base_learning_rate"] = schedule_ignores
    return {name: reason for name, reason in reasons.items() if flags[name].present}


def _check(flags: FlagValues) -> None:
    for name, choices in _CHOICES.items():
        if flags[name].value not in choices:
            raise UsageError(f"--{name}={flags[name].value} is not one of {', '.join(choices)}")
    if flags.use_horovod and flags.distribution_strategy != "off":
        raise UsageError("--use_horovod does not go with --distribution_strategy")
    if flags.clean and flags.model_dir and Path(flags.model_dir).exists():
        raise UsageError(f"--clean: tf-examples deletes no run; remove {flags.model_dir} yourself, or choose another")


def _strategy(flags: FlagValues) -> str | None:
    if flags.use_horovod:
        return "horovod"
    if flags.distribution_strategy == "hpu":
        return "multi_worker"
    return None


def _optimizer_fields(flags: FlagValues) -> dict[str, Any]:
    if flags.optimizer == "LARS":
        return {
            "optimizer.weight_decay": flags.weight_decay,
            "optimizer.name": "lars",
            "optimizer.momentum": flags.momentum,
            "optimizer.epsilon": flags.lars_epsilon or _KERAS_EPSILON,
        }
    # The script's term for each layer is decay * sum(w^2), whose gradient has twice the decay.
    return {"optimizer.weight_decay": flags.weight_decay if flags.single_l2_loss_op else 2 * flags.weight_decay}


def _schedule_fields(flags: FlagValues, global_batch: int) -> dict[str, Any]:
    if flags.lr_schedule == "piecewise":
        return {}  # the reference recipe's own
    if flags.lr_schedule == "constant":
        return {"schedule.name": "constant", "schedule.warmup_epochs": 0}

    default_warmup = _LARGE_BATCH_WARMUP_EPOCHS if global_batch >= _LARGE_BATCH else _WARMUP_EPOCHS
    # --train_steps shortens the epochs, but not the script's schedule.
    default_decay_end = flags.train_epochs if flags.train_steps else None
    return {
        "schedule.name": "polynomial",
        "schedule.power": 2,
        "schedule.warmup_epochs": default_warmup if flags.warmup_epochs is None else flags.warmup_epochs,
        "schedule.end_rate": flags.end_learning_rate,
        "schedule.decay_end": flags.lars_decay_epochs or default_decay_end,
    }
