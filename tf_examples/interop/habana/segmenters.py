"""The flags of Habana's scripts for the three U-Nets, SegNet and CycleGAN."""

from __future__ import annotations

import math
from pathlib import Path

from tf_examples.errors import UsageError
from tf_examples.interop.habana import common
from tf_examples.interop.habana.table import (
    Line,
    Script,
    Settings,
    choice,
    no_effect,
    read_later,
    refused,
    special,
    switch,
    to,
)

_BENCHMARK = {"command": "benchmark"}
_NO_AUGMENTATION = {"data.flip_axes": [], "data.zoom": [1, 1], "data.brightness": 0}

_UNET_FLAGS = [
    to("data_dir", str, None, "data_dir"),
    to("model_dir", str, None, "model_dir"),
    common.dtype("dtype d", "bf16"),
    to("log_every", int, 100, "log_steps"),
    to("evaluate_every", int, 0, "eval_steps", common.unless_zero),
    switch("augment", {}, _NO_AUGMENTATION, default=True),
    switch("no-augment", _NO_AUGMENTATION),
    common.USE_HOROVOD,
    common.NO_HPU,
    switch("synth_data", common.SYNTHETIC),
    switch("benchmark", _BENCHMARK),
    special("warmup_steps", int, None, "use `tf-examples benchmark`", lambda steps, _: {"untimed_steps": steps}),
    to("seed", int, 0, "seed"),
    *no_effect(common.IN_RUN_FOLDER, values=["log_dir"], switches=["log_all_workers"]),
    *no_effect(common.ALWAYS_RESUMES, switches=["resume_training"]),
    *no_effect(common.ALWAYS_SAVES, switches=["disable_ckpt_saving"]),
    *no_effect(common.ALWAYS_DONE, switches=["tensorboard_logging"]),
]
_TRAIN_OR_EVALUATE = {"evaluate": common.EVALUATE, "train": {}, "train_and_evaluate": {}}


def _finish_unet(settings: Settings, line: Line) -> None:
    if line.flags["max_steps"].present:
        settings["timed_steps"] = settings["steps"]


def _finish_unet_2d(settings: Settings, line: Line) -> None:
    _finish_unet(settings, line)
    if "data_dir" in settings:
        settings["input"] = str(Path(settings["data_dir"], "test-volume.tif"))


def _finish_unet_3d(settings: Settings, line: Line) -> None:
    _finish_unet(settings, line)
    settings["input"] = settings.get("data_dir")
    settings.pop("data.zoom", None)  # volumes are never zoomed


_UNET_MODE = choice(
    "exec_mode", None, {**_TRAIN_OR_EVALUATE, "predict": common.PREDICT, "train_and_predict": common.THEN_PREDICT}
)

UNET_2D = Script(
    "unet2d.py",
    {"model": "unet2d"},
    [
        _UNET_MODE,
        to("batch_size b", int, 8, "per_device_batch_size"),
        to("fold", int, None, "data.fold"),
        to("max_steps", int, 6400, "steps", common.over_ranks),
        to("learning_rate", float, 1e-4, "learning_rate"),
        *_UNET_FLAGS,
    ],
    _finish_unet_2d,
)

UNET_3D = Script(
    "main.py for UNet 3D",
    {"model": "unet3d"},
    [
        _UNET_MODE,
        to("batch_size", int, 2, "per_device_batch_size"),
        to("max_steps", int, 16_000, "steps", common.over_ranks),
        to("learning_rate", float, 2e-4, "learning_rate"),
        to("fold", int, 0, "data.fold"),
        to("num_folds", int, 5, "data.folds"),
        choice("loss", None, {kind: {"loss.kind": kind} for kind in ("dice+ce", "dice", "ce")}),
        choice("normalization", None, {"instancenorm": {}}),
        refused("include_background", bool, "the Dice loss and score are over the other classes"),
        *_UNET_FLAGS,
    ],
    _finish_unet_3d,
)


def _finish_industrial(settings: Settings, line: Line) -> None:
    flags = line.flags
    settings["epochs" if flags.iter_unit.lower() == "epoch" else "steps"] = flags.num_iter
    if flags.data_dir:
        if flags.dataset_classID is None:
            raise UsageError("--dataset_classID is missing; the script trains one model for each class")
        settings["data_dir"] = str(Path(flags.data_dir, "raw_images", "private", f"Class{flags.dataset_classID}"))


UNET_INDUSTRIAL = Script(
    "main.py for UNet Industrial",
    {"model": "unet_industrial"},
    [
        choice("exec_mode", None, {**_TRAIN_OR_EVALUATE, "training_benchmark": _BENCHMARK}),
        read_later("data_dir", str, None, "use --data_dir"),
        to("results_dir", str, None, "model_dir"),
        read_later("dataset_classID", int, None, "give that class's folder as --data_dir"),
        to("batch_size", int, 16, "per_device_batch_size"),
        read_later("num_iter", int, 2500, "use --steps or --epochs"),
        choice("iter_unit", "batch", {"batch": {}, "epoch": {}}),
        common.dtype("dtype d", "bf16"),
        choice("unet_variant", None, {"original": {"recipe": "original"}, "tinyUNet": {}}),
        to("learning_rate", float, 1e-4, "learning_rate"),
        choice(
            "loss_fn_name",
            None,
            {
                "adaptive_loss": {"loss.kind": "adaptive"},
                "x-entropy": {"loss.kind": "ce"},
                "dice_sorensen": {"loss.kind": "dice"},
            },
        ),
        to("display_every", int, 250, "log_steps"),
        special("warmup_step", int, None, "use `tf-examples benchmark`", lambda steps, _: {"untimed_steps": steps}),
        to("seed", int, None, "seed"),
        *no_effect(common.FROM_LAUNCHER, values=["num_workers_per_hls"]),
    ],
    _finish_industrial,
)


def _finish_segnet(settings: Settings, line: Line) -> None:
    size = [line.flags.input_height, line.flags.input_width]
    if size.count(None) == 1:
        raise UsageError("--input_height and --input_width go together; give both")
    if None not in size:
        settings |= {"data.patch": size, "data.resize": size}


SEGNET = Script(
    "keras_segmentation",
    {"model": "segnet"},
    [
        choice("model_name", None, {"vgg_segnet": {"model": "segnet"}}),
        to("train_images", str, None, "image_dir"),
        to("train_annotations", str, None, "mask_dir"),
        to("val_images", str, None, "data.eval_image_dir"),
        to("val_annotations", str, None, "data.eval_mask_dir"),
        read_later("input_height", int, None, "use --set data.resize and data.patch"),
        read_later("input_width", int, None, "use --set data.resize and data.patch"),
        to("epochs", float, 5, "epochs"),
        to("steps_per_epoch", int, None, "max_steps_per_epoch"),
        to("batch_size", int, 2, "per_device_batch_size"),
        to("learning_rate", float, 0.001, "learning_rate"),
        common.dtype("data_type", "fp32"),
        common.device("train_engine"),
        switch("distributed", common.HOROVOD),
        to("checkpoints_path", str, None, "model_dir"),
        to("model_dir", str, None, "model_dir"),
        to("load_weights", str, None, "weights"),
        switch("deterministic", common.DETERMINISTIC),
        *no_effect("the classes come from the masks", values=["n_classes"]),
        *no_effect(common.ALWAYS_RESUMES, switches=["auto_resume_checkpoint"]),
    ],
    _finish_segnet,
)


def _times_root_of_ranks(rate: float, line: Line) -> float:
    return rate * math.sqrt(line.ranks)


def _finish_cyclegan(settings: Settings, _: Line) -> None:
    """The discriminators have a schedule of their own, and the script gives them the same one."""
    for key in ("schedule.warmup_epochs", "schedule.decay_start"):
        settings[f"parts.discriminators.{key}"] = settings[key]


CYCLEGAN = Script(
    "cycle_gan.py",
    {"model": "cyclegan"},
    [
        common.dtype("data_type d", "bf16"),
        to("batch_size b", int, 2, "per_device_batch_size"),
        to("epochs e", float, 200, "epochs"),
        to("steps_per_epoch", int, None, "max_steps_per_epoch"),
        to("dataset_dir", str, "dataset", "data_dir"),
        to("logdir", str, None, "model_dir"),
        to("generator_lr", float, 4e-4, "learning_rate", _times_root_of_ranks),
        to("discriminator_lr", float, 2e-4, "parts.discriminators.optimizer.learning_rate", _times_root_of_ranks),
        to("cosine_decay_delay", float, 100, "schedule.decay_start"),
        to("warmup_epochs", float, 25, "schedule.warmup_epochs"),
        common.USE_HOROVOD,
        common.NO_HPU,
        switch("run_deterministic", common.DETERMINISTIC),
        switch("no_train", common.EVALUATE),
        *no_effect(common.SAVES_BY_TIME, values=["save_freq"]),
        *no_effect(common.ALWAYS_DONE, switches=["use_hooks"]),
        *no_effect(common.ALWAYS_RESUMES, switches=["restore"]),
        *no_effect(common.FROM_LAUNCHER, values=["hvd_workers"]),
        *no_effect(common.ALWAYS_EVALUATES, switches=["no_test"]),
    ],
    _finish_cyclegan,
)
