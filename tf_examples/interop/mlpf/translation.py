"""Translates a version 1.6 configuration into recipe fields, which are laid over the `clic` recipe."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from tf_examples.config.trees import Tree, flatten
from tf_examples.interop.mlpf.configuration import MOMENTUM_TERMS, batches_by_length, training_groups, training_samples
from tf_examples.interop.mlpf.network import model_section
from tf_examples.interop.mlpf.parameters import Parameters
from tf_examples.interop.mlpf.samples import batch_shares, data_fields
from tf_examples.registry import OPTIMIZERS, SCHEDULES

DTYPES = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16"}

_SEED = 1234
_JET_ALGORITHMS = {"ee_genkt_algorithm": "ee_genkt", "antikt_algorithm": "antikt"}
_LOSS_KINDS = {
    "Huber": "huber",
    "MeanSquaredError": "squared",
    "MeanAbsoluteError": "absolute",
    "MeanSquaredLogarithmicError": "squared_log",
    "LogCosh": "log_cosh",
}
_CLASSIFICATION_LAYERS = ["encoder*", "id_*", "head_id*", "head_charge*"]
# When particleflow batches by length, a batch of its shortest events has this many.
_BUCKETED_BATCH_EVENTS = 60


class BatchLimits(NamedTuple):
    """The most `events` in one device's batch, and the most `elements`, if there is such a limit."""

    events: int
    elements: int | None


def recipe_fields(file: Parameters, changes: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Return the recipe fields that a file asks for, under their dotted keys.

    Args:
        file: particleflow's settings.
        changes: Fields that take the place of the file's. They may choose another optimizer or schedule.
    """
    file.one_of("tensorflow.eager", [False], False)
    trained_part = file.one_of("setup.trainable", ("all", "classification", "regression"), "all")
    samples = training_samples(file)
    tree = {
        "model": model_section(file),
        "loss": _loss(file, trained_part),
        "freeze": _CLASSIFICATION_LAYERS if trained_part == "regression" else [],
        "data": {"target": file.translate("dataset.target_particles", {"gen": "truth", "cand": "baseline"}, "gen")},
        "dtype": file.translate("setup.dtype", DTYPES, "float32"),
        "epochs": file.get("setup.num_epochs", kind=float),
        "seed": _SEED,
        "optimizer": _optimizer(file),
        "schedule": _schedule(file),
        "jet_algorithm": file.translate("evaluation_jet_algo", _JET_ALGORITHMS),
        **data_fields(samples),
        "data.batch_shares": batch_shares(samples),
        "data.keep_in_memory": file.get("dataset.enable_tfds_caching", False, kind=bool),
    }
    if batches_by_length(file):
        # The training batch is that of the shortest events, and an evaluation batch may hold the longest.
        tree["eval_batch_size"] = file.positive("validation_batch_size", None)
    return dotted_fields(tree, changes or {})


def dotted_fields(tree: Tree, changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return a translated file of either version under dotted keys, with `changes` laid over it."""
    fields = {
        **tree,
        "as_written": True,
        # particleflow trains on every training event, and keeps the weights with the lowest loss on the test split.
        "best_metric": "loss",
        "data.selection_holdout": 0,
    }
    # A recipe refuses the fields of an optimizer or a schedule other than the chosen one.
    for section, registry in (("optimizer", OPTIMIZERS), ("schedule", SCHEDULES)):
        chosen = changes.get(f"{section}.name", tree[section]["name"])
        known = registry[chosen].settings.model_fields
        fields[section] = {key: value for key, value in tree[section].items() if key in known}
    return {**flatten(fields), **changes}


def batch_limits(file: Parameters, multiplier: float) -> BatchLimits:
    """Return the size of one device's batch, scaled by `--batch-multiplier`."""
    if batches_by_length(file):
        file_multiplier = file.get("batching.batch_multiplier", 1, kind=float)
        events = max(1, math.floor(_BUCKETED_BATCH_EVENTS * multiplier * file_multiplier))
        bin_size = file.positive("parameters.combined_graph_layer.bin_size", 256)
        return BatchLimits(events, events * bin_size)
    events_by_group = []
    elements_by_group = []
    for group in training_groups(file):
        events = max(1, math.floor(group.positive("batch_per_gpu") * multiplier))
        events_by_group.append(events)
        elements_by_group.append(events * group.get("event_pad_size", -1, kind=int))
    is_limited = min(elements_by_group) > 0
    return BatchLimits(max(events_by_group), max(elements_by_group) if is_limited else None)


def _optimizer(file: Parameters) -> Tree:
    name = file.one_of("setup.optimizer", ("adam", "adamw", "sgd"))
    return {
        "name": name,
        "learning_rate": file.get("setup.lr", kind=float),
        "amsgrad": file.get(f"optimizer.{name}.amsgrad", False, kind=bool),
        "weight_decay": file.get(f"optimizer.{name}.weight_decay", 0, kind=float),
        "decay_vectors": name == "adamw",  # as in Keras's AdamW
        "momentum": file.get("optimizer.sgd.momentum", 0.9, kind=float),
        "nesterov": file.get("optimizer.sgd.nesterov", False, kind=bool),
    }


def _schedule(file: Parameters) -> Tree:
    name = file.one_of("setup.lr_schedule", ("cosinedecay", "exponentialdecay", "onecycle", "none", "constant"), "none")
    if name == "onecycle":
        peak_rate = file.get("setup.lr", kind=float)
        return {
            "name": "one_cycle",
            "warmup_fraction": file.get("onecycle.warmup_ratio", 0.3),
            "warmup_start_rate": peak_rate / _divisor(file, "onecycle.div_factor", 25),
            "end_rate": peak_rate / _divisor(file, "onecycle.final_div", 1e5),
            "momentum": [file.get("onecycle.mom_min", 0.85), file.get("onecycle.mom_max", 0.95)],
        }
    if name == "exponentialdecay":
        period = file.get("exponentialdecay.decay_steps")
        return {
            "name": "exponential",
            "unit": "epochs" if period == "epoch" else "steps",
            "period": 1 if period == "epoch" else period,
            "factor": file.get("exponentialdecay.decay_rate"),
            "staircase": file.get("exponentialdecay.staircase", True, kind=bool),
        }
    return {"name": "cosine" if name == "cosinedecay" else "constant"}


def _divisor(file: Parameters, key: str, default: float) -> float:
    value = file.get(key, default, kind=float)
    if value <= 0:
        raise file.error(key, "must be above 0")
    return value


def _loss(file: Parameters, trained_part: str) -> Tree:
    loss = file.section("loss")
    loss.one_of("cls_loss.type", ["SigmoidFocalCrossEntropy"])
    loss.one_of("charge_loss.type", ["CategoricalCrossentropy"], "CategoricalCrossentropy")
    for key in ("setup.cls_output_as_logits", "loss.cls_loss.from_logits", "loss.charge_loss.from_logits"):
        file.one_of(key, [True], True)
    fields = {
        "class_weight": loss.get("classification_loss_coef", kind=float),
        "charge_weight": loss.get("charge_loss_coef", kind=float),
        "focal_gamma": loss.get("cls_loss.gamma", 2.0, kind=float),
        "focal_alpha": loss.get("cls_loss.alpha", 0.25),
        "class_by_pt": file.get("dataset.cls_weight_by_pt", False, kind=bool),
        "regression_by_pt": file.get("dataset.reg_weight_by_pt", False, kind=bool),
        "event": loss.get("event_loss", "none"),
        "event_weight": loss.get("event_loss_coef", 0.0),
        "met": _loss_term(loss, "met") if loss.get("met_loss", None) else None,
        "existence": "soft" if file.get("parameters.output_decoding.mask_reg_cls0", True, kind=bool) else "always",
    }
    if trained_part == "regression":
        fields["class_weight"] = 0.0
        fields["charge_weight"] = 0.0
    for name in MOMENTUM_TERMS:
        fields[name] = _loss_term(loss, name)
        if trained_part == "classification":
            fields[name]["weight"] = 0.0
    return fields


def _loss_term(loss: Parameters, name: str) -> Tree:
    return {
        "weight": loss.get(f"{name}_loss_coef", kind=float),
        "kind": loss.translate(f"{name}_loss.type", _LOSS_KINDS),
        "delta": loss.get(f"{name}_loss.delta", 1.0, kind=float),
    }
