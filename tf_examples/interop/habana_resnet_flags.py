"""The flags of Habana's `resnet_ctl_imagenet_main.py`, with that script's names and defaults."""

from __future__ import annotations

import dataclasses

from tf_examples.interop.flags import Flag

TRANSLATED_FLAGS = (
    Flag("data_dir", str, "/data/tensorflow/imagenet/tf_records/", short_name="dd"),
    Flag("jpeg_data_dir", str, short_name="jpdd"),
    # Habana's default is one folder for all users of a host, in which a run would resume someone else's.
    Flag("model_dir", str, None, short_name="md"),
    Flag("use_synthetic_data", bool, False, short_name="synth"),
    Flag("train_epochs", int, 1, short_name="te"),
    Flag("epochs_between_evals", int, 1, short_name="ebe"),
    Flag("batch_size", int, 32, short_name="bs"),
    Flag("train_steps", int),
    Flag("optimizer", str, "SGD"),
    Flag("lr_schedule", str, "piecewise"),
    Flag("base_learning_rate", float, 0.1),
    Flag("end_learning_rate", float, 1e-4),
    Flag("warmup_epochs", float),
    Flag("momentum", float, 0.9),
    Flag("lars_epsilon", float, 0.0),
    Flag("lars_decay_epochs", float),
    Flag("weight_decay", float, 1e-4),
    Flag("label_smoothing", float, 0.0),
    Flag("single_l2_loss_op", bool, False),
    Flag("dtype", str, "fp32", short_name="dt"),
    Flag("bf16_config_path", str),
    Flag("use_keras_mixed_precision", bool, False),
    Flag("use_horovod", bool, False),
    Flag("distribution_strategy", str, "off", short_name="ds"),
    Flag("global_seed", int),
    Flag("enable_xla", bool, False),
    Flag("log_steps", int, 100),
    Flag("profile_steps", str),
    Flag("clean", bool, False),
)

# These are accepted and have no effect. Each key completes the sentence "--flag has no effect: ...".
IGNORED_FLAGS = {
    "that is always done": (
        Flag("enable_tensorboard", bool),
        Flag("enable_checkpoint_and_export", bool),
        Flag("save_full_model", bool),
        Flag("use_distributed_eval", bool),
        Flag("report_accuracy_metrics", bool),
        Flag("use_tf_function", bool),
        Flag("use_tensor_lr", bool),
        Flag("experimental_preloading", bool),
        Flag("set_learning_phase_to_train", bool),
    ),
    "a run always ends with an evaluation": (Flag("skip_eval", bool),),
    "--global_seed fixes the order and the augmentation": (
        Flag("shuffle_seed", str),
        Flag("sample_distorted_bounding_box_seed", str),
        Flag("random_flip_left_right_seed", str),
    ),
    "fp16 always uses dynamic loss scaling": (
        Flag("loss_scale", str, short_name="ls"),
        Flag("fp16_implementation", str),
    ),
    "ranks and hosts come from the launcher": (
        Flag("num_gpus", str, short_name="ng"),
        Flag("all_reduce_alg", str, short_name="ara"),
        Flag("num_packs", str),
        Flag("worker_hosts", str),
        Flag("task_index", str),
        Flag("tpu", str),
        Flag("enable_scoped_allocator", bool),
    ),
    "the input pipeline arranges itself": (
        Flag("data_loader_image_type", str, short_name="dlit"),
        Flag("dataset_parallel_calls", str),
        Flag("interleave_cycle_length", str),
        Flag("datasets_num_private_threads", str),
        Flag("training_dataset_cache", bool),
        Flag("cache_decoded_image", bool),
        Flag("tf_data_experimental_slack", bool),
        Flag("enable_get_next_as_optional", bool),
        Flag("data_format", str, short_name="df"),
    ),
    "each step is one compiled call": (
        Flag("steps_per_loop", str),
        Flag("use_tf_while_loop", bool),
        Flag("enable_eager", bool),
        Flag("run_eagerly", bool),
    ),
    "results are in result.json and metrics.jsonl": (
        Flag("dump_config", str),
        Flag("benchmark_logger_type", str),
        Flag("benchmark_test_id", str, short_name="bti"),
        Flag("benchmark_log_dir", str, short_name="bld"),
        Flag("gcp_project", str, short_name="gp"),
        Flag("bigquery_data_set", str, short_name="bds"),
        Flag("bigquery_run_table", str, short_name="brt"),
        Flag("bigquery_run_status_table", str, short_name="brst"),
        Flag("bigquery_metric_table", str, short_name="bmt"),
    ),
    "it has no counterpart": (
        Flag("explicit_gpu_placement", bool),
        Flag("use_trivial_model", bool),
        Flag("batchnorm_spatial_persistent", bool),
        Flag("tf_gpu_thread_mode", str, short_name="gt_mode"),
        Flag("per_gpu_thread_count", str, short_name="pgtc"),
    ),
}

_ADDED_FLAGS = (
    Flag("device", str, "auto", "As in `train`."),
    Flag("set", list, [], "As in `train`."),
    Flag("dry_run", bool, False, "Print the native command, and do not run it."),
)


def all_flags() -> list[Flag]:
    """Return the script's flags with their help, and the three that `tf-examples resnet` adds."""
    flags = [dataclasses.replace(flag, help="As in the reference script.") for flag in TRANSLATED_FLAGS]
    for reason, ignored in IGNORED_FLAGS.items():
        flags += [dataclasses.replace(flag, help=f"No effect: {reason}.") for flag in ignored]
    return [*flags, *_ADDED_FLAGS]
