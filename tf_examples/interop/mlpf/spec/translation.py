"""Translates one model's settings into the options of a run, which are laid over its detector's recipe."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tf_examples.config.options import Options
from tf_examples.config.trees import Tree
from tf_examples.console import say
from tf_examples.distributed.devices import choose_device
from tf_examples.interop.mlpf.common import card_options
from tf_examples.interop.mlpf.configuration import MOMENTUM_TERMS
from tf_examples.interop.mlpf.parameters import Parameters
from tf_examples.interop.mlpf.samples import batch_shares, data_fields, dataset_field
from tf_examples.interop.mlpf.spec.settings import grouped_samples
from tf_examples.interop.mlpf.translation import DTYPES, dotted_fields

_RECIPES = {name: f"attention_{name}" for name in ("clic", "cld", "cms", "clic_hits", "cld_hits")}
# The network here is the one that particleflow's defaults describe, so these keys can have no other value.
_FIXED_MODEL_KEYS = {
    "type": "attention",
    "learned_representation_mode": "last",
    "pt_mode": "direct-elemtype-split",
    "eta_mode": "linear",
    "sin_phi_mode": "linear",
    "cos_phi_mode": "linear",
    "energy_mode": "direct-elemtype-split",
    "trainable": "all",
    "backbone.mode": "shared",
    "attention.layernorm": True,
    "attention.use_pre_layernorm": True,
    "attention.dropout_conv_reg_mha": 0,
    "attention.dropout_conv_reg_ff": 0,
    "attention.save_attention": False,
    "attention.export_onnx_fused": False,
}
# particleflow keeps up to `patience` checkpoints, so none is saved by the clock as well.
_NEVER_MINUTES = 1e9
# The defaults of PyTorch's `OneCycleLR`.
_ONE_CYCLE_FIRST_SHARE = 1 / 25
_ONE_CYCLE_LAST_SHARE = _ONE_CYCLE_FIRST_SHARE / 1e4
_ONE_CYCLE_MOMENTUM = [0.85, 0.95]


def training_options(settings: Parameters, changes: Mapping[str, Any]) -> Options:
    """Return the options of the training that the settings describe, on any device.

    Args:
        settings: What `read_settings` returned.
        changes: Recipe fields that take the place of the file's.
    """
    if settings.get("comet", False, kind=bool):
        raise settings.error("comet", "is not supported; --set 'loggers=[wandb]' or 'loggers=[mlflow]' logs elsewhere")
    patience = settings.get("patience", 10_000, kind=int)
    tree = {
        "model": _model(settings.section("model")),
        "loss": _loss(settings.section("regression_loss_weights")),
        "optimizer": _optimizer(settings),
        "schedule": _schedule(settings),
        "dtype": settings.translate("dtype", DTYPES, "float32"),
        "steps": settings.positive("num_steps", 100_000),
        "eval_steps": settings.positive("val_freq", 10_000),
        "log_steps": settings.positive("tensorboard_step_freq", 100),
        "checkpoint_steps": settings.get("checkpoint_freq", 10_000, kind=int) or None,
        "checkpoint_minutes": _NEVER_MINUTES,
        "keep_checkpoints": max(1, patience),
        # It stops once more validations than this have brought nothing.
        "patience": patience + 1,
        # The physics is measured in the test samples.
        "physics_events": 0,
        **_data(settings),
    }
    return Options(
        model="mlpf",
        recipe=settings.translate("dataset", _RECIPES),
        per_device_batch_size=max(sample.batch_size or 1 for sample in grouped_samples(settings, "train_datasets")),
        set=dotted_fields(tree, changes),
        jit="on" if settings.get("compile", False, kind=bool) else "auto",
    )


def device_options(settings: Parameters, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that `gpus` stands for.

    Args:
        settings: What `read_settings` returned.
        given: The settings of the job line. What only the file asks for gives way on a machine without a card.
    """
    cards = settings.get("gpus", 0, kind=int)
    if cards == 1 and "gpus" not in given and choose_device("auto").name == "cpu":
        say("note: the file asks for a GPU and there is no accelerator, so this runs on the CPU")
        cards = 0
    return card_options(cards)


def _data(settings: Parameters) -> dict[str, Any]:
    training = grouped_samples(settings, "train_datasets")
    validation = grouped_samples(settings, "validation_datasets")
    has_own_validation = dataset_field(validation) != dataset_field(training)
    return {
        **data_fields(training),
        "data.eval_dataset": dataset_field(validation) if has_own_validation else None,
        "data.train_events": settings.positive("ntrain", None),
        "data.eval_events": settings.positive("nvalid", None),
        "data.batch_shares": batch_shares(training),
        "data.max_batch_elements": None,
        # The loss does not depend on it, so the batch of the longest events serves for all.
        "eval_batch_size": min(sample.batch_size or 1 for sample in validation),
    }


def _model(model: Parameters) -> Tree:
    for key, value in _FIXED_MODEL_KEYS.items():
        model.one_of(key, [value], value)
    attention = model.section("attention")
    head_size = attention.positive("head_dim", 16)
    return {
        "width": attention.positive("num_heads", 16) * head_size,
        "head_size": head_size,
        "blocks": model.get("backbone.num_convs", attention.get("num_convs", 3, kind=int), kind=int),
        "activation": attention.one_of("activation", ("elu", "relu", "relu6", "leakyrelu", "gelu"), "elu"),
        "input_encoding": model.one_of("input_encoding", ("split", "joint"), "split"),
        "task_queries": model.get("task_queries", True, kind=bool),
        "dropout": attention.get("dropout_ff", 0.0, kind=float),
        "block_dropout": attention.get("dropout_conv_id_ff", 0.0, kind=float),
        "attention_dropout": attention.get("dropout_conv_id_mha", 0.0, kind=float),
    }


def _loss(weights: Parameters) -> Tree:
    given = {term: weights.get(term, None, kind=float) for term in MOMENTUM_TERMS}
    return {term: {"weight": weight} for term, weight in given.items() if weight is not None}


def _optimizer(settings: Parameters) -> Tree:
    return {
        "name": settings.one_of("optimizer", ("adamw", "lamb", "sgd"), "adamw"),
        "learning_rate": _peak_rate(settings),
        "weight_decay": settings.get("weight_decay", 0.01, kind=float),
        # These two are PyTorch's defaults.
        "decay_vectors": True,
        "momentum": 0.0,
    }


def _schedule(settings: Parameters) -> Tree:
    name = settings.one_of("lr_schedule", ("cosinedecay", "onecycle", "constant"), "cosinedecay")
    peak_rate = _peak_rate(settings)
    if name == "cosinedecay":
        return {"name": "cosine", "end_share": 0.1}
    if name == "constant":
        return {"name": "constant"}
    steps = settings.positive("num_steps", 100_000)
    rising_share = settings.get("lr_schedule_config.onecycle.pct_start", 0.3, kind=float) or 0.3
    # PyTorch's cycle reaches its peak, and its end, one step before those shares of the run have passed.
    return {
        "name": "one_cycle",
        "warmup_steps": max(0, round(rising_share * steps) - 1),
        "warmup_start_rate": peak_rate * _ONE_CYCLE_FIRST_SHARE,
        "unit": "steps",
        "decay_end": max(1, steps - 1),
        "end_rate": peak_rate * _ONE_CYCLE_LAST_SHARE,
        "momentum": _ONE_CYCLE_MOMENTUM,
    }


def _peak_rate(settings: Parameters) -> float:
    return settings.get("lr", 1e-4, kind=float)
