"""tf-examples resnet: the command line of Habana's `resnet_ctl_imagenet_main.py`, translated to `train`."""

from __future__ import annotations

import os
import shlex
import sys
from typing import Any

from tf_examples.cli.flags import FlagValues, add_flag
from tf_examples.cli.main import dispatch
from tf_examples.distributed.world import discover
from tf_examples.errors import UsageError

# Name, short name, type, default.
_USED = (
    ("data_dir", "dd", str, "/data/tensorflow/imagenet/tf_records/"),
    ("jpeg_data_dir", "jpdd", str, None),
    ("model_dir", "md", str, "/tmp/resnet"),
    ("use_synthetic_data", "synth", bool, False),
    ("train_epochs", "te", int, 1),
    ("epochs_between_evals", "ebe", int, 1),
    ("batch_size", "bs", int, 32),
    ("train_steps", None, int, None),
    ("optimizer", None, str, "SGD"),
    ("lr_schedule", None, str, "piecewise"),
    ("base_learning_rate", None, float, 0.1),
    ("end_learning_rate", None, float, 1e-4),
    ("warmup_epochs", None, float, None),
    ("momentum", None, float, 0.9),
    ("lars_epsilon", None, float, 0.0),
    ("lars_decay_epochs", None, float, None),
    ("weight_decay", None, float, 1e-4),
    ("label_smoothing", None, float, 0.0),
    ("single_l2_loss_op", None, bool, False),
    ("dtype", "dt", str, "fp32"),
    ("bf16_config_path", None, str, None),
    ("use_keras_mixed_precision", None, bool, False),
    ("use_horovod", None, bool, False),
    ("distribution_strategy", "ds", str, "off"),
    ("global_seed", None, int, None),
    ("enable_xla", None, bool, False),
    ("log_steps", None, int, 100),
    ("profile_steps", None, str, None),
    ("clean", None, bool, False),
)
# Flags with no effect here, as `name` or `name/short`, by the reason. A `?` marks a boolean.
_IGNORED = {
    "that is always done": "enable_tensorboard? enable_checkpoint_and_export? save_full_model? use_distributed_eval? "
    "report_accuracy_metrics? use_tf_function? use_tensor_lr? experimental_preloading? set_learning_phase_to_train?",
    "a run always ends with an evaluation": "skip_eval?",
    "--global_seed fixes the order and the augmentation": "shuffle_seed sample_distorted_bounding_box_seed "
    "random_flip_left_right_seed",
    "fp16 always uses dynamic loss scaling": "loss_scale/ls fp16_implementation",
    "ranks and hosts come from the launcher": "num_gpus/ng all_reduce_alg/ara num_packs worker_hosts task_index tpu "
    "enable_scoped_allocator?",
    "the input pipeline arranges itself": "data_loader_image_type/dlit dataset_parallel_calls interleave_cycle_length "
    "datasets_num_private_threads training_dataset_cache? cache_decoded_image? tf_data_experimental_slack? "
    "enable_get_next_as_optional? data_format/df",
    "each step is one compiled call": "steps_per_loop use_tf_while_loop? enable_eager? run_eagerly?",
    "results are in result.json and metrics.jsonl": "dump_config benchmark_logger_type benchmark_test_id/bti "
    "benchmark_log_dir/bld gcp_project/gp bigquery_data_set/bds bigquery_run_table/brt bigquery_run_status_table/brst "
    "bigquery_metric_table/bmt",
    "it has no counterpart": "explicit_gpu_placement? use_trivial_model? batchnorm_spatial_persistent? "
    "tf_gpu_thread_mode/gt_mode per_gpu_thread_count/pgtc",
}
_KERAS_EPSILON = 1e-7


def _ignored() -> list[tuple[str, str | None, bool, str]]:
    words = [(word, reason) for reason, text in _IGNORED.items() for word in text.split()]
    return [(w.rstrip("?").partition("/")[0], w.partition("/")[2] or None, w[-1] == "?", reason) for w, reason in words]


def define(flags: FlagValues) -> None:
    for name, short, kind, default in _USED:
        add_flag(flags, name, kind, default, "As in the reference script.", short_name=short)
    for name, short, is_boolean, reason in _ignored():
        add_flag(flags, name, bool if is_boolean else str, None, f"No effect: {reason}.", short_name=short)
    add_flag(flags, "device", str, "auto", "As in `train`.")
    add_flag(flags, "set", list, [], "As in `train`.")
    add_flag(flags, "dry_run", bool, False, "Print the native command, and do not run it.")


def run(flags: FlagValues, arguments: list[str]) -> int:
    world = discover()
    native, notices = translate(flags, world.size)
    if world.rank == 0:
        for name, reason in notices:
            print(f"note: --{name} has no effect: {reason}", file=sys.stderr)
        print(shlex.join(["tf-examples", *native]), file=sys.stdout if flags.dry_run else sys.stderr, flush=True)
    if flags.dry_run:
        return 0
    if flags.dtype == "bf16" and (flags.use_keras_mixed_precision or flags.bf16_config_path):
        os.environ["TF_BF16_CONVERSION"] = "0" if flags.use_keras_mixed_precision else flags.bf16_config_path
    return dispatch(native)


def translate(flags: FlagValues, ranks: int) -> tuple[list[str], list[tuple[str, str]]]:
    """The native arguments, and for each given flag that does nothing, why."""
    for name, choices in (
        ("optimizer", ("SGD", "LARS")),
        ("lr_schedule", ("piecewise", "polynomial", "constant")),
        ("distribution_strategy", ("off", "hpu")),
    ):
        if flags[name].value not in choices:
            raise UsageError(f"--{name}={flags[name].value} is not one of {', '.join(choices)}")
    if flags.use_horovod and flags.distribution_strategy != "off":
        raise UsageError("--use_horovod does not go with --distribution_strategy")
    if flags.clean and os.path.exists(flags.model_dir):  # noqa: PTH110
        raise UsageError(f"--clean: tf-examples deletes no run; remove {flags.model_dir} yourself, or choose another")

    # The reference's batch is global only under tf.distribute.
    is_global = flags.distribution_strategy == "hpu"
    strategy = "horovod" if flags.use_horovod else "multi_worker" if is_global else None
    data_dir = None if flags.use_synthetic_data else flags.jpeg_data_dir or flags.data_dir
    settings, unused = _optimizer_settings(flags, flags.batch_size * (1 if is_global else ranks))
    settings |= {
        "loss.label_smoothing": flags.label_smoothing or None,
        "eval_epochs": flags.epochs_between_evals,
        "max_steps_per_epoch": flags.train_steps,
        "log_steps": flags.log_steps,
    }
    options = {
        "model": "resnet50",
        "recipe": "reference",
        "data_dir": data_dir,
        "dataset": None if data_dir else "synthetic",
        "model_dir": flags.model_dir,
        "device": None if flags.device == "auto" else flags.device,
        "strategy": strategy,
        "dtype": flags.dtype,
        "jit": "on" if flags.enable_xla else None,
        "batch_size" if is_global else "per_device_batch_size": flags.batch_size,
        "epochs": flags.train_epochs,
        "learning_rate": None if flags.lr_schedule == "piecewise" else flags.base_learning_rate,
        "seed": flags.global_seed,
        "profile_steps": flags.profile_steps,
    }
    native = ["train", *(f"--{name}={value}" for name, value in options.items() if value is not None)]
    native += [f"--set={key}={value}" for key, value in settings.items() if value is not None]
    native += [f"--set={assignment}" for assignment in flags.set]
    reasons = {name: reason for name, _, _, reason in _ignored()} | unused
    return native, [(name, reason) for name, reason in reasons.items() if flags[name].present]


def _optimizer_settings(flags: FlagValues, global_batch: int) -> tuple[dict[str, Any], dict[str, str]]:
    """Recipe fields, and the flags that the reference itself ignores with this optimizer and schedule."""
    settings: dict[str, Any] = {"optimizer.weight_decay": flags.weight_decay}
    if flags.optimizer == "LARS":
        epsilon = flags.lars_epsilon or _KERAS_EPSILON
        settings |= {"optimizer.name": "lars", "optimizer.momentum": flags.momentum, "optimizer.epsilon": epsilon}
        unused = {"single_l2_loss_op": "LARS decays the weights itself"}
    else:
        # The per-layer term is decay x sum(w^2), whose gradient is twice the decay.
        settings["optimizer.weight_decay"] *= 1 if flags.single_l2_loss_op else 2
        unused = dict.fromkeys(("momentum", "lars_epsilon"), "the reference's SGD ignores it too")
    if flags.lr_schedule == "polynomial":
        warmup = (25 if global_batch >= 32768 else 5) if flags.warmup_epochs is None else flags.warmup_epochs
        settings |= {"schedule.name": "polynomial", "schedule.power": 2, "schedule.warmup_epochs": warmup}
        decay_end = flags.lars_decay_epochs or (flags.train_epochs if flags.train_steps else None)
        return settings | {"schedule.end_rate": flags.end_learning_rate, "schedule.decay_end": decay_end}, unused
    names = ["warmup_epochs", "end_learning_rate", "lars_decay_epochs"]
    if flags.lr_schedule == "constant":
        settings |= {"schedule.name": "constant", "schedule.warmup_epochs": 0}
    else:
        names.append("base_learning_rate")
    return settings, unused | dict.fromkeys(names, f"the reference's {flags.lr_schedule} schedule ignores it too")
