"""Translates particleflow's YAML files into recipe fields, which are laid over the `clic` recipe."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from tf_examples.config.trees import Tree, flatten
from tf_examples.errors import UsageError
from tf_examples.interop.mlpf.parameters import Parameters
from tf_examples.registry import OPTIMIZERS, SCHEDULES

_SEED = 1234
_SCHEMA_OF_WIDTH = {17: "clic", 15: "clic_hits", 42: "cms", 12: "delphes"}
_DTYPES = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16"}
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
_PIPELINE_TEST_BATCH_EVENTS = {"clic": 5, "clic_hits": 1, "cms": 2, "delphes": 2}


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
    changes = changes or {}
    data_sets = _training_data_sets(file)
    trained_part = file.one_of("setup.trainable", ("all", "classification", "regression"), "all")
    tree = {
        "model": _model(file),
        "loss": _loss(file, trained_part),
        "freeze": _CLASSIFICATION_LAYERS if trained_part == "regression" else [],
        "data": {"target": file.translate("dataset.target_particles", {"gen": "truth", "cand": "baseline"}, "gen")},
        "dtype": file.translate("setup.dtype", _DTYPES, "float32"),
        "epochs": file.get("setup.num_epochs"),
        "as_written": True,
        "seed": _SEED,
        "best_metric": "loss",
        "data.selection_holdout": 0,  # the pipeline trains on every training event, and validates on the test split
        "optimizer": _optimizer(file),
        "schedule": _schedule(file),
        "jet_algorithm": file.translate("evaluation_jet_algo", _JET_ALGORITHMS),
    }
    # A recipe refuses the fields of an optimizer or a schedule other than the chosen one.
    for section, registry in (("optimizer", OPTIMIZERS), ("schedule", SCHEDULES)):
        chosen = changes.get(f"{section}.name", tree[section]["name"])
        known = registry[chosen].settings.model_fields
        tree[section] = {key: value for key, value in tree[section].items() if key in known}
    return {**flatten(tree), **data_location(file, data_sets), **changes}


def data_location(file: Parameters, names: list[str]) -> dict[str, Any]:
    """Return the fields `data.dataset` and `data.dir` for some of the file's data sets."""
    folders = set()
    versioned_names = []
    for name in names:
        folders.add(file.get(f"datasets.{name}.data_dir", None))
        version = file.get(f"datasets.{name}.version", None)
        versioned_names.append(f"{name}:{version}" if version else name)
    if len(folders) != 1:
        raise UsageError(f"{file.path}: the data sets should be under one data_dir")
    return {"data.dataset": ",".join(versioned_names), "data.dir": folders.pop()}


def batch_limits(file: Parameters, multiplier: float) -> BatchLimits:
    """Return the size of one device's batch, scaled by `--batch-multiplier`."""
    if file.is_pipeline_test:
        return BatchLimits(_PIPELINE_TEST_BATCH_EVENTS[_schema(file)], None)
    if file.get("batching.bucket_by_sequence_length", False):
        file_multiplier = file.get("batching.batch_multiplier", 1, kind=float)
        events = max(1, math.floor(_BUCKETED_BATCH_EVENTS * multiplier * file_multiplier))
        bin_size = file.get("parameters.combined_graph_layer.bin_size", 256, kind=int)
        return BatchLimits(events, events * bin_size)
    first_group = _data_set_groups(file)[0]
    events = max(1, math.floor(first_group.get("batch_per_gpu", kind=int) * multiplier))
    padded_length = first_group.get("event_pad_size", -1, kind=int)
    return BatchLimits(events, events * padded_length if padded_length > 0 else None)


def _data_set_groups(file: Parameters) -> list[Parameters]:
    return [file.section(f"train_test_datasets.{name}") for name in file.get("train_test_datasets", kind=dict)]


def _training_data_sets(file: Parameters) -> list[str]:
    names: list[str] = []
    for group in _data_set_groups(file):
        names += group.get("datasets", kind=list)
    ttbar_names = [name for name in names if "ttbar" in name]
    return ttbar_names[:1] if file.is_pipeline_test and ttbar_names else names


def _schema(file: Parameters) -> str:
    return file.translate("dataset.num_input_features", _SCHEMA_OF_WIDTH)


def _optimizer(file: Parameters) -> Tree:
    name = file.one_of("setup.optimizer", ("adam", "adamw", "sgd"))
    if name != "sgd" and file.get(f"optimizer.{name}.amsgrad", False):
        raise UsageError(f"{file.path}: optimizer.{name}.amsgrad is not supported; set it to no")
    return {
        "name": name,
        "learning_rate": file.get("setup.lr", kind=float),
        "weight_decay": file.get(f"optimizer.{name}.weight_decay", 0, kind=float),
        "momentum": file.get("optimizer.sgd.momentum", 0.9),
        "nesterov": file.get("optimizer.sgd.nesterov", False),
    }


def _schedule(file: Parameters) -> Tree:
    name = file.get("setup.lr_schedule", None)
    if name == "onecycle":
        peak_rate = file.get("setup.lr", kind=float)
        return {
            "name": "one_cycle",
            "warmup_fraction": file.get("onecycle.warmup_ratio", 0.3),
            "warmup_start_rate": peak_rate / file.get("onecycle.div_factor", 25, kind=float),
            "end_rate": peak_rate / file.get("onecycle.final_div", 1e5, kind=float),
        }
    if name == "exponentialdecay":
        period = file.get("exponentialdecay.decay_steps")
        return {
            "name": "exponential",
            "unit": "epochs" if period == "epoch" else "steps",
            "period": 1 if period == "epoch" else period,
            "factor": file.get("exponentialdecay.decay_rate"),
            "staircase": file.get("exponentialdecay.staircase", True),
        }
    return {"name": "cosine" if name == "cosinedecay" else "constant"}


def _loss(file: Parameters, trained_part: str) -> Tree:
    loss = file.section("loss")
    loss.one_of("cls_loss.type", ["SigmoidFocalCrossEntropy"])
    fields = {
        "class_weight": loss.get("classification_loss_coef", kind=float),
        "charge_weight": loss.get("charge_loss_coef", kind=float),
        "focal_gamma": loss.get("cls_loss.gamma", 2.0),
        "focal_alpha": loss.get("cls_loss.alpha", 0.25),
        "class_by_pt": file.get("dataset.cls_weight_by_pt", False),
        "regression_by_pt": file.get("dataset.reg_weight_by_pt", False),
        "event": loss.get("event_loss", "none"),
        "event_weight": loss.get("event_loss_coef", 0.0),
        "met": _loss_term(loss, "met") if loss.get("met_loss", None) else None,
        "existence": "soft" if file.get("parameters.output_decoding.mask_reg_cls0", True) else "always",
    }
    if trained_part == "regression":
        fields["class_weight"] = 0.0
        fields["charge_weight"] = 0.0
    for name in ("pt", "eta", "sin_phi", "cos_phi", "energy"):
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


def _model(file: Parameters) -> Tree:
    network = file.section("parameters")
    name = network.translate("model", {"gnn_dense": "mlpf_gnn_dense", "transformer": "mlpf_transformer"})
    common = {"name": name, "schema": _schema(file), "heads": _heads(network.section("output_decoding"))}
    if name == "mlpf_transformer":
        return common | _transformer(network)
    return common | _gnn_dense(network, scale_inputs=file.get("setup.use_normalizer", True))


def _heads(decoding: Parameters) -> Tree:
    return {
        "widths": {head: _head_widths(decoding, head) for head in ("id", "charge", "pt", "eta", "phi", "energy")},
        "activation": decoding.get("activation", "elu"),
        "dropout": decoding.get("dropout", 0.0, kind=float),
        "layer_norm": decoding.get("layernorm", False),
        "use_classes": decoding.get("regression_use_classification", True),
        "momentum": "pt_correction" if decoding.get("pt_as_correction", False) else "direct",
    }


def _head_widths(decoding: Parameters, head: str) -> list[int]:
    first_width = decoding.get(f"{head}_hidden_dim", kind=int)
    layers = decoding.get(f"{head}_num_layers", kind=int)
    if decoding.get(f"{head}_dim_decrease", True):
        return [first_width // 2**number for number in range(layers)]
    return [first_width] * layers


def _transformer(network: Parameters) -> Tree:
    return {
        "width": network.get("hidden_dim", 256),
        "attention_heads": network.get("num_heads", 8),
        "random_features": network.get("num_random_features", 256),
        "encoder_blocks": network.get("num_layers_encoder", 4),
        "id_blocks": network.get("num_layers_decoder_cls", 4),
        "regression_blocks": network.get("num_layers_decoder_reg", 4),
    }


def _gnn_dense(network: Parameters, scale_inputs: bool) -> Tree:
    block = network.section("combined_graph_layer")
    block.one_of("kernel.type", ["NodePairGaussianKernel"])
    block.one_of("node_message.type", ["GHConvDense"])
    network.one_of("do_node_encoding", [True], True)
    hidden_widths = [block.get("ffn_dist_hidden_dim")] * block.get("ffn_dist_num_layers", 2, kind=int)
    return {
        "width": block.get("node_message.output_dim"),
        "encoder_width": network.get("node_encoding_hidden_dim"),
        "encoder_activation": network.get("activation", "gelu"),
        "encoder_dropout": network.get("dropout", 0.0, kind=float),
        "id_blocks": 1 if network.is_pipeline_test else network.get("num_graph_layers_id"),
        "regression_blocks": network.get("num_graph_layers_reg"),
        "distance_widths": [*hidden_widths, block.get("distance_dim")],
        "distance_activation": block.get("dist_activation", "linear"),
        "activation": block.get("activation", "elu"),
        "layer_norm": block.get("layernorm", False),
        "dropout": block.get("dropout", 0.0, kind=float),
        "concatenate": network.translate("node_update_mode", {"additive": False, "concat": True}, "additive"),
        "skip_connection": network.get("skip_connection", False),
        "scale_inputs": scale_inputs,
        "graph": {
            "messages": block.get("num_node_messages"),
            "bin_size": block.get("bin_size"),
            "max_bins": block.get("max_num_bins"),
            "distance_scale": block.get("kernel.dist_mult", 0.1, kind=float),
            "distance_norm": block.get("kernel.dist_norm", "l2"),
            "clip_low": block.get("kernel.clip_value_low", 0.0, kind=float),
            "normalize_degrees": block.get("node_message.normalize_degrees", False),
            "activation": block.get("node_message.activation", "elu"),
        },
    }
