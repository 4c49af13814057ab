"""The flags of Habana's scripts for SSD, Mask R-CNN, EfficientDet and RetinaNet."""

from __future__ import annotations

import itertools
import math
from pathlib import Path

from tf_examples.config.trees import flatten, parse_yaml
from tf_examples.errors import UsageError
from tf_examples.files import read_text
from tf_examples.interop.habana import common
from tf_examples.interop.habana.table import Line, Script, Settings, choice, no_effect, special, switch, to

_SSD_DROPS = (40, 50)
_MODES = {"eval": common.EVALUATE, "train": {}, "train_and_eval": {}}
_CLASSES_FROM_DATA = "the classes come from the data"


def _later_drops(k: float, _: Line) -> list[float]:
    """MLPerf's rule moves both drops of the rate by a tenth for each `k`."""
    return [epoch * (10 + k) / 10 for epoch in _SSD_DROPS]


SSD = Script(
    "ssd.py",
    {"model": "ssd"},
    [
        common.dtype("dtype d", "bf16"),
        to("batch_size b", int, 128, "per_device_batch_size"),
        to("epochs e", float, 50, "epochs"),
        to("steps s", int, 0, "steps", common.unless_zero),
        choice("mode", None, _MODES),
        to("data_dir", str, None, "data_dir"),
        to("model_dir", str, None, "model_dir"),
        to("resnet_checkpoint", str, None, "weights"),
        to("base_lr", float, 0.003, "optimizer.base_rate"),
        to("lr_warmup_epoch", float, 5, "schedule.warmup_epochs"),
        to("k", float, None, "schedule.boundaries", _later_drops),
        common.USE_HOROVOD,
        switch("distributed_bn", {"sync_batch_norm": True}),
        common.NO_HPU,
        switch("use_fake_data f", common.SYNTHETIC),
        to("keep_ckpt_max", int, 20, "keep_checkpoints"),
        to("log_step_count_steps v", int, 1, "log_steps"),
        special("inference", str, None, "use `tf-examples predict`", lambda path, _: {**common.PREDICT, "input": path}),
        to("profile", str, None, "profile_steps"),
        *no_effect(common.SAVES_BY_TIME, values=["save_checkpoints_epochs c"]),
    ],
)

MASK_RCNN = Script(
    "mask_rcnn_main.py",
    {"model": "mask_rcnn", "schedule.unit": "steps"},
    [
        choice("mode", None, _MODES),
        to("training_file_pattern", str, None, "train_data"),
        to("validation_file_pattern", str, None, "eval_data"),
        to("checkpoint", str, None, "weights"),
        to("model_dir", str, None, "model_dir"),
        to("train_batch_size", int, 4, "per_device_batch_size"),
        to("eval_batch_size", int, 4, "eval_batch_size"),
        to("total_steps", int, 360_000, "steps"),
        to("init_learning_rate", float, 0.005, "learning_rate"),
        to("learning_rate_steps", str, "240000,320000", "schedule.boundaries", common.numbers),
        to("warmup_steps", int, 1000, "schedule.warmup_steps"),
        to("num_steps_per_eval", int, 29_568, "eval_steps"),
        to("save_checkpoints_steps", int, 2500, "checkpoint_steps"),
        common.device("device"),
        switch("use_fake_data", common.SYNTHETIC),
        switch("deterministic", common.DETERMINISTIC),
        to("seed", int, None, "seed"),
        common.BF16_CONFIG,
        *no_effect(common.FROM_RECORDS, values=["val_json_file"]),
        *no_effect(common.WHOLE_EVALUATION, values=["eval_samples"]),
        *no_effect(common.PROFILE_NEEDS_STEPS, switches=["profile"]),
    ],
)

_EFFICIENTDET_HPARAMS = [
    switch("use_bfloat16", {"dtype": "bf16"}, {"dtype": "fp32"}),
    *no_effect(_CLASSES_FROM_DATA, values=["num_classes"]),
]


def _efficientdet_hparams(text: str, line: Line) -> Settings:
    return common.translate_keys(common.key_value_pairs(text, "hparams"), _EFFICIENTDET_HPARAMS, "--hparams", line)


def _horovod_ranks(ranks: int, _: Line) -> Settings:
    return {**common.HOROVOD, "world_size": ranks} if ranks else {}


EFFICIENTDET = Script(
    "main.py for EfficientDet",
    {"model": "efficientdet_d0"},
    [
        choice("mode", None, _MODES),
        to("training_file_pattern", str, None, "train_data"),
        to("validation_file_pattern", str, None, "eval_data"),
        to("backbone_ckpt", str, None, "weights"),
        to("ckpt", str, None, "weights"),
        to("model_dir", str, None, "model_dir"),
        to("train_batch_size", int, 8, "per_device_batch_size"),
        to("num_epochs", float, 300, "epochs"),
        special("hparams", str, None, "use --dtype and --set", _efficientdet_hparams),
        special("use_horovod", int, None, "use --strategy=horovod", _horovod_ranks),
        to("cp_every_n_steps", int, 600, "checkpoint_steps"),
        to("keep_checkpoint_max", int, 5, "keep_checkpoints"),
        to("log_every_n_steps", int, 100, "log_steps"),
        common.NO_HPU,
        switch("use_fake_data", common.SYNTHETIC),
        switch("deterministic", common.DETERMINISTIC),
        *no_effect(common.FROM_RECORDS, values=["val_json_file"]),
        *no_effect(common.ALWAYS_EVALUATES, switches=["eval_after_training"]),
    ],
)


def _stepwise_rates(text: str, line: Line) -> Settings:
    """The recipe's schedule has one factor for all its drops."""
    rates = common.numbers(text, line)
    factors = [later / earlier for earlier, later in itertools.pairwise(rates) if earlier]
    if not all(math.isclose(factor, factors[0], rel_tol=1e-3) for factor in factors):
        raise UsageError(f"the stepwise rates {text} cannot be translated, because they do not fall by one factor")
    return {"learning_rate": rates[0], "schedule.factor": round(factors[0], 9) if factors else None}


_RATE = "trainer.optimizer_config.learning_rate"
_WARMUP = "trainer.optimizer_config.warmup"
_RETINANET_KEYS = [
    to("task.init_checkpoint", str, None, "weights"),
    to("task.train_data.input_path", str, None, "train_data"),
    to("task.train_data.global_batch_size", int, None, "batch_size"),
    to("task.validation_data.input_path", str, None, "eval_data"),
    to("task.validation_data.global_batch_size", int, None, "eval_batch_size", common.over_ranks),
    to("task.losses.l2_weight_decay", float, None, "optimizer.weight_decay"),
    to("trainer.train_steps", int, None, "steps"),
    to("trainer.checkpoint_interval", int, None, "checkpoint_steps"),
    to("trainer.validation_interval", int, None, "eval_steps"),
    to("trainer.summary_interval", int, None, "log_steps"),
    to("trainer.max_to_keep", int, None, "keep_checkpoints"),
    choice(f"{_RATE}.type", None, {"stepwise": {}}),
    to(f"{_RATE}.stepwise.boundaries", str, None, "schedule.boundaries", common.numbers),
    special(f"{_RATE}.stepwise.values", str, None, "use --learning_rate", _stepwise_rates),
    choice(f"{_WARMUP}.type", None, {"linear": {}}),
    to(f"{_WARMUP}.linear.warmup_steps", int, None, "schedule.warmup_steps"),
    to(f"{_WARMUP}.linear.warmup_learning_rate", float, None, "schedule.warmup_start_rate"),
    choice("runtime.distribution_strategy", None, {"hpu": common.TF_DISTRIBUTE, "off": {}, "one_device": {}}),
    *no_effect(common.FROM_LAUNCHER, values=["runtime.num_hpus"]),
    *no_effect(common.FROM_RECORDS, values=["task.annotation_file"]),
    *no_effect(common.WHOLE_EVALUATION, values=["trainer.validation_steps"]),
    *no_effect("each step is one compiled call", values=["trainer.steps_per_loop"]),
    *no_effect("the checkpoint fills the layers that it has", values=["task.init_checkpoint_modules"]),
]


def _retinanet_file(path: str, line: Line) -> Settings:
    if common.is_left_unread(path, "config_file", line):
        return {}
    tree = parse_yaml(read_text(Path(path)), path)
    if not isinstance(tree, dict):
        raise UsageError(f"--config_file: {path} should hold keys such as `task` and `trainer`")
    return common.translate_keys(flatten(tree), _RETINANET_KEYS, "--config_file", line)


def _retinanet_overrides(text: str, line: Line) -> Settings:
    if text.lower().endswith((".yaml", ".yml")):
        return _retinanet_file(text, line)
    pairs = {key: value.strip("'\"") for key, value in common.key_value_pairs(text, "params_override").items()}
    return common.translate_keys(pairs, _RETINANET_KEYS, "--params_override", line)


def _finish_retinanet(settings: Settings, _: Line) -> None:
    if "schedule.boundaries" in settings:
        settings["schedule.unit"] = "steps"


RETINANET = Script(
    "train.py for RetinaNet",
    {"model": "retinanet"},
    [
        choice("experiment", None, {"retinanet_resnetfpn_coco": {"model": "retinanet"}}),
        choice("mode", None, _MODES),
        to("model_dir", str, None, "model_dir"),
        special("config_file", str, None, "use --recipe, with a file in our own form", _retinanet_file),
        special("params_override", str, None, "use --set", _retinanet_overrides),
        common.dtype("dtype dt", "fp32"),
    ],
    _finish_retinanet,
)
