"""The flags of Habana's `resnet_ctl_imagenet_main.py`, with that script's names and defaults."""

from __future__ import annotations

from pathlib import Path

from tf_examples.cli.flags import FlagValues
from tf_examples.errors import UsageError
from tf_examples.interop.habana import common
from tf_examples.interop.habana.table import Line, Script, Settings, choice, no_effect, read_later, switch, to

# The script's LARS falls back on Keras's epsilon.
_KERAS_EPSILON = 1e-7
# The script's polynomial schedule warms up for longer at a very large batch.
_WARMUP_EPOCHS = 5
_LARGE_BATCH = 32_768
_LARGE_BATCH_WARMUP_EPOCHS = 25


def _finish(settings: Settings, line: Line) -> None:
    flags = line.flags
    if flags.use_horovod and flags.distribution_strategy != "off":
        raise UsageError("--use_horovod does not go with --distribution_strategy")
    if flags.clean and flags.model_dir and Path(flags.model_dir).exists():
        raise UsageError(f"--clean: tf-examples deletes no run; remove {flags.model_dir} yourself, or choose another")
    global_batch = flags.batch_size * line.ranks
    # The script's batch is global only under tf.distribute.
    if settings.get("strategy") == "multi_worker":
        global_batch = settings["batch_size"] = settings.pop("per_device_batch_size")
    if flags.dtype == "bf16" and flags.use_keras_mixed_precision:
        settings[common.BF16_CONVERSION] = "0"
    elif flags.dtype == "bf16" and flags.bf16_config_path:
        settings[common.BF16_CONVERSION] = flags.bf16_config_path

    is_lars = settings.get("optimizer.name") == "lars"
    schedule = settings.get("schedule.name", "piecewise")
    settings |= _lars_fields(flags) if is_lars else _sgd_fields(flags)
    if schedule == "polynomial":
        settings |= _polynomial_fields(flags, global_batch)
    if schedule == "piecewise":
        del settings["learning_rate"]  # the reference recipe's own rule applies
    _note_unused_flags(line, is_lars, schedule)


def _note_unused_flags(line: Line, is_lars: bool, schedule: str) -> None:
    reasons = {}
    if is_lars:
        reasons["single_l2_loss_op"] = "LARS decays the weights itself"
    else:
        reasons |= dict.fromkeys(("momentum", "lars_epsilon"), "the reference's SGD ignores it too")
    schedule_ignores = f"the reference's {schedule} schedule ignores it too"
    if schedule != "polynomial":
        reasons |= dict.fromkeys(("warmup_epochs", "end_learning_rate", "lars_decay_epochs"), schedule_ignores)
    if schedule == "piecewise":
        reasons["base_learning_rate"] = schedule_ignores
    if line.flags.dtype != "bf16":
        reasons |= dict.fromkeys(("bf16_config_path", "use_keras_mixed_precision"), "it needs --dtype=bf16")
    line.without_effect |= {name: reason for name, reason in reasons.items() if line.flags[name].present}


def _lars_fields(flags: FlagValues) -> Settings:
    return {"optimizer.momentum": flags.momentum, "optimizer.epsilon": flags.lars_epsilon or _KERAS_EPSILON}


def _sgd_fields(flags: FlagValues) -> Settings:
    """The script's term for each layer is decay * sum(w^2), whose gradient has twice the decay."""
    return {} if flags.single_l2_loss_op else {"optimizer.weight_decay": 2 * flags.weight_decay}


def _polynomial_fields(flags: FlagValues, global_batch: int) -> Settings:
    default_warmup = _LARGE_BATCH_WARMUP_EPOCHS if global_batch >= _LARGE_BATCH else _WARMUP_EPOCHS
    # --train_steps shortens the epochs, but not the script's schedule.
    default_decay_end = flags.train_epochs if flags.train_steps else None
    return {
        "schedule.warmup_epochs": default_warmup if flags.warmup_epochs is None else flags.warmup_epochs,
        "schedule.end_rate": flags.end_learning_rate,
        "schedule.decay_end": flags.lars_decay_epochs or default_decay_end,
    }


_TRANSLATED = [
    to("data_dir dd", str, "/data/tensorflow/imagenet/tf_records/", "data_dir"),
    to("jpeg_data_dir jpdd", str, None, "data_dir"),
    # Habana's default is one folder for all users of a host, in which a run would resume someone else's.
    to("model_dir md", str, None, "model_dir"),
    switch("use_synthetic_data synth", common.SYNTHETIC),
    to("train_epochs te", int, 1, "epochs"),
    to("epochs_between_evals ebe", int, 1, "eval_epochs"),
    to("batch_size bs", int, 32, "per_device_batch_size"),
    to("train_steps", int, None, "max_steps_per_epoch"),
    choice("optimizer", "SGD", {"SGD": {}, "LARS": {"optimizer.name": "lars"}}),
    choice(
        "lr_schedule",
        "piecewise",
        {
            "piecewise": {},
            "polynomial": {"schedule.name": "polynomial", "schedule.power": 2},
            "constant": {"schedule.name": "constant", "schedule.warmup_epochs": 0},
        },
    ),
    to("base_learning_rate", float, 0.1, "learning_rate"),
    read_later("end_learning_rate", float, 1e-4, "use --set schedule.end_rate"),
    read_later("warmup_epochs", float, None, "use --set schedule.warmup_epochs"),
    read_later("momentum", float, 0.9, "use --set optimizer.momentum"),
    read_later("lars_epsilon", float, 0.0, "use --set optimizer.epsilon"),
    read_later("lars_decay_epochs", float, None, "use --set schedule.decay_end"),
    to("weight_decay", float, 1e-4, "optimizer.weight_decay"),
    to("label_smoothing", float, 0.0, "loss.label_smoothing", common.unless_zero),
    read_later("single_l2_loss_op", bool, False, "that is what --set optimizer.weight_decay means"),
    common.dtype("dtype dt", "fp32"),
    read_later("bf16_config_path", str, None, "use --dtype=bf16"),
    read_later("use_keras_mixed_precision", bool, False, "use --dtype=bf16 with TF_BF16_CONVERSION=0"),
    common.USE_HOROVOD,
    choice("distribution_strategy ds", "off", {"off": {}, "hpu": common.TF_DISTRIBUTE}),
    to("global_seed", int, None, "seed"),
    switch("enable_xla", {"jit": "on"}),
    to("log_steps", int, 100, "log_steps"),
    to("profile_steps", str, None, "profile_steps"),
    read_later("clean", bool, False, "remove the run folder yourself"),
]

_WITHOUT_EFFECT = [
    *no_effect(
        common.ALWAYS_DONE,
        switches=[
            "enable_tensorboard",
            "enable_checkpoint_and_export",
            "save_full_model",
            "use_distributed_eval",
            "report_accuracy_metrics",
            "use_tf_function",
            "use_tensor_lr",
            "experimental_preloading",
            "set_learning_phase_to_train",
        ],
    ),
    *no_effect(common.ALWAYS_EVALUATES, switches=["skip_eval"]),
    *no_effect(
        "--global_seed fixes the order and the augmentation",
        values=["shuffle_seed", "sample_distorted_bounding_box_seed", "random_flip_left_right_seed"],
    ),
    *no_effect("fp16 always uses dynamic loss scaling", values=["loss_scale ls", "fp16_implementation"]),
    *no_effect(
        common.FROM_LAUNCHER,
        values=["num_gpus ng", "all_reduce_alg ara", "num_packs", "worker_hosts", "task_index", "tpu"],
        switches=["enable_scoped_allocator"],
    ),
    *no_effect(
        common.INPUT_ARRANGES_ITSELF,
        values=[
            "data_loader_image_type dlit",
            "dataset_parallel_calls",
            "interleave_cycle_length",
            "datasets_num_private_threads",
            "data_format df",
        ],
        switches=[
            "training_dataset_cache",
            "cache_decoded_image",
            "tf_data_experimental_slack",
            "enable_get_next_as_optional",
        ],
    ),
    *no_effect(
        "each step is one compiled call",
        values=["steps_per_loop"],
        switches=["use_tf_while_loop", "enable_eager", "run_eagerly"],
    ),
    *no_effect(
        "results are in result.json and metrics.jsonl",
        values=[
            "dump_config",
            "benchmark_logger_type",
            "benchmark_test_id bti",
            "benchmark_log_dir bld",
            "gcp_project gp",
            "bigquery_data_set bds",
            "bigquery_run_table brt",
            "bigquery_run_status_table brst",
            "bigquery_metric_table bmt",
        ],
    ),
    *no_effect(
        "it has no counterpart",
        values=["tf_gpu_thread_mode gt_mode", "per_gpu_thread_count pgtc"],
        switches=["explicit_gpu_placement", "use_trivial_model", "batchnorm_spatial_persistent"],
    ),
]

RESNET = Script(
    "resnet_ctl_imagenet_main.py",
    {"model": "resnet50", "recipe": "reference"},
    [*_TRANSLATED, *_WITHOUT_EFFECT],
    _finish,
)
