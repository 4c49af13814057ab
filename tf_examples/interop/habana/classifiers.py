"""The flags of Habana's scripts for ResNeXt, DenseNet, ViT and MobileNet V2."""

from __future__ import annotations

from tf_examples.interop.habana import common
from tf_examples.interop.habana.table import Line, Script, Settings, choice, no_effect, refused, special, switch, to

_OLD_CHECKPOINT = "the script's checkpoints cannot be resumed. A run here resumes from its own --model_dir"


def _evaluate_checkpoint(path: str, _: Line) -> Settings:
    return {**common.EVALUATE, "weights": path}


def _evaluate_the_checkpoint_alone(settings: Settings, line: Line) -> None:
    if line.flags.evaluate_checkpoint_path:
        settings.pop("model_dir", None)


def _finish_vit(settings: Settings, line: Line) -> None:
    """The script's batch is that of one pass, and an optimizer step has several."""
    _evaluate_the_checkpoint_alone(settings, line)
    settings["batch_size"] *= settings["accumulation_steps"]


def _in_optimizer_steps(batches: int, line: Line) -> int:
    return max(1, batches // max(1, line.flags.grad_accum_steps))


_EVALUATE_CHECKPOINT = special(
    "evaluate_checkpoint_path", str, None, "use `tf-examples evaluate` with --weights", _evaluate_checkpoint
)

RESNEXT = Script(
    "imagenet_main.py",
    {"model": "resnext101"},
    [
        common.dtype("dtype dt", "fp32"),
        to("batch_size bs", int, 32, "per_device_batch_size"),
        to("train_epochs te", float, 10, "epochs"),
        to("epochs_between_evals ebe", float, 1, "eval_epochs"),
        to("data_dir dd", str, None, "data_dir"),
        to("model_dir md", str, None, "model_dir"),
        switch("use_horovod hvd", common.HOROVOD),
        choice("resnet_size rs", None, {"101": {"model": "resnext101"}, "50": {"model": "resnext50"}}),
        choice("model_type", None, {"resnext": {}}),
        to("max_train_steps mts", int, None, "steps"),
        to("save_checkpoint_steps cs", int, None, "checkpoint_steps"),
        to("display_steps dis", int, 100, "log_steps"),
        switch("use_synthetic_data synth", common.SYNTHETIC),
        common.NO_HPU,
        switch("eval_only", common.EVALUATE),
        to("weight_decay", float, None, "optimizer.weight_decay"),
        to("momentum", float, None, "optimizer.momentum"),
        to("warmup_epochs", float, 8, "schedule.warmup_epochs"),
        to("profile_steps", str, None, "profile_steps"),
        *no_effect(common.INPUT_ARRANGES_ITSELF, values=["data_loader_image_type dlit"]),
        *no_effect(common.WHOLE_EVALUATION, values=["max_eval_steps mes"]),
        *no_effect(common.ALWAYS_SAVES, switches=["disable_checkpoints"]),
        *no_effect(common.ALWAYS_EVALUATES, switches=["disable_eval"]),
    ],
)

DENSENET = Script(
    "train.py for DenseNet",
    {"model": "densenet121"},
    [
        to("dataset_dir", str, None, "data_dir"),
        to("model_dir", str, None, "model_dir"),
        common.dtype("dtype", "bf16"),
        choice("model", None, {name: {"model": name} for name in ("densenet121", "densenet161", "densenet169")}),
        choice("optimizer", None, {name: {"optimizer.name": name} for name in ("sgd", "adam", "rmsprop")}),
        to("batch_size", int, 256, "batch_size"),
        to("initial_lr", float, 0.1, "learning_rate"),
        to("epochs", float, 90, "epochs"),
        to("warmup_epochs", float, 5, "schedule.warmup_epochs"),
        to("steps_per_epoch", int, None, "max_steps_per_epoch"),
        switch("run_on_hpu", common.ON_HPU),
        switch("use_hpu_strategy", common.TF_DISTRIBUTE),
        refused("resume_from_checkpoint_path", str, _OLD_CHECKPOINT),
        refused("resume_from_epoch", str, _OLD_CHECKPOINT),
        _EVALUATE_CHECKPOINT,
        to("seed", int, None, "seed"),
        switch("deterministic", common.DETERMINISTIC),
        to("save_summary_steps", int, None, "log_steps", common.unless_zero),
        *no_effect(common.WHOLE_EVALUATION, values=["validation_steps"]),
    ],
    _evaluate_the_checkpoint_alone,
)

VIT = Script(
    "train.py for the Vision Transformer",
    {"model": "vit_b16"},
    [
        to("dataset", str, None, "data_dir"),
        to("dataset_dir", str, None, "data_dir"),
        common.dtype("dtype d", "fp32"),
        to("batch_size", int, 32, "batch_size"),
        choice(
            "model",
            None,
            {
                "ViT-B_16": {"model": "vit_b16"},
                "ViT-B_32": {"model": "vit_b32"},
                "ViT-L_16": {"model": "vit_l16"},
                "ViT-L_32": {"model": "vit_l32"},
            },
        ),
        to("initial_lr", float, 0.06, "learning_rate"),
        choice("lr_sched", None, {"WarmupCosine": {"schedule.name": "cosine"}}),
        to("warmup_steps", int, 4000, "schedule.warmup_steps"),
        to("epochs", float, 10, "epochs"),
        to("grad_accum_steps", int, 8, "accumulation_steps"),
        to("steps_per_epoch", int, None, "max_steps_per_epoch", _in_optimizer_steps),
        common.device("device"),
        switch("distributed", common.TF_DISTRIBUTE),
        switch("deterministic", common.DETERMINISTIC),
        to("seed", int, None, "seed"),
        to("weights_path", str, None, "weights"),
        refused("resume_from_checkpoint_path", str, _OLD_CHECKPOINT),
        _EVALUATE_CHECKPOINT,
        to("profile", str, None, "profile_steps"),
        # The script has no flag for its output, and a run needs a folder to resume from.
        to("model_dir", str, None, "model_dir"),
        *no_effect(common.FROM_LAUNCHER, values=["base_tf_server_port"]),
    ],
    _finish_vit,
)

MOBILENET_V2 = Script(
    "train_image_classifier.py",
    {"model": "mobilenet_v2"},
    [
        to("dataset_dir", str, None, "data_dir"),
        to("train_dir", str, None, "model_dir"),
        common.dtype("dtype", "fp32"),
        common.dtype("precision", None),
        to("batch_size", int, 96, "per_device_batch_size"),
        to("learning_rate", float, 0.045, "learning_rate", common.times_ranks),
        to("max_number_of_steps", int, 500, "steps"),
        to("save_interval_secs", float, 600, "checkpoint_minutes", lambda seconds, _: seconds / 60),
        to("log_every_n_steps", int, 10, "log_steps"),
        to("checkpoint_path", str, None, "weights"),
        common.USE_HOROVOD,
        *no_effect(common.FROM_LAUNCHER, values=["num_workers"]),
    ],
)
