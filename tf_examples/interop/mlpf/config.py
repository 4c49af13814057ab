"""Translates particleflow's YAML files into recipe fields."""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tf_examples.config.trees import Tree, flatten, parse_yaml
from tf_examples.errors import UsageError
from tf_examples.files import read_text

_REQUIRED: Any = object()
_LOSS_KINDS = {
    "Huber": "huber",
    "MeanSquaredError": "squared",
    "MeanAbsoluteError": "absolute",
    "MeanSquaredLogarithmicError": "squared_log",
    "LogCosh": "log_cosh",
}
_SCHEMAS = {17: "clic", 15: "clic_hits", 42: "cms", 12: "delphes"}
_FROZEN = {"regression": ["encoder*", "id_*", "head_id*", "head_charge*"]}


class Config:
    def __init__(self, path: str | Path | None, customize: str | None = None) -> None:
        if not path:
            raise UsageError("--config is missing; parameters/clic-test.yaml is an example")
        self.path, self.text = Path(path), read_text(Path(path))
        if not isinstance(tree := parse_yaml(self.text, str(path)), dict):
            raise UsageError(f"{path} should hold `key: value` lines")
        if customize not in (None, "pipeline_test"):
            raise UsageError(f"--customize={customize}: the only preset is pipeline_test")
        self._tree, self.is_test = tree, bool(customize)

    def get(self, key: str, default: Any = _REQUIRED, kind: type | None = None) -> Any:
        value: Any = self._tree
        for part in key.split("."):
            value = value.get(part) if isinstance(value, dict) else None
        if value is None or value == "none":
            if default is _REQUIRED:
                raise UsageError(f"{self.path} lacks {key}")
            return default
        try:
            return kind(value) if kind else value
        except (TypeError, ValueError):
            raise UsageError(f"{self.path}: {key} cannot be {value!r}") from None

    def choice(self, key: str, meanings: Mapping[Any, Any], default: Any = _REQUIRED) -> Any:
        if isinstance(value := self.get(key, default), dict | list) or value not in meanings:
            raise UsageError(f"{self.path}: {key} is {value}; supported are {', '.join(str(m) for m in meanings if m)}")
        return meanings[value]

    @property
    def groups(self) -> list[str]:
        return [f"train_test_datasets.{name}" for name in self.get("train_test_datasets", kind=dict)]

    def location(self, names: list[str]) -> Tree:
        folders = {self.get(f"datasets.{name}.data_dir", None) for name in names}
        if len(folders) != 1:
            raise UsageError(f"{self.path}: the data sets should be under one data_dir")
        versions = (self.get(f"datasets.{name}.version", None) for name in names)
        named = (f"{name}:{version}" if version else name for name, version in zip(names, versions, strict=True))
        return {"data.dataset": ",".join(named), "data.dir": folders.pop()}

    def batch_per_device(self, multiplier: float) -> tuple[int, int | None]:
        """The most events, and the most elements."""
        size = self.get("parameters.combined_graph_layer.bin_size", 256, int)
        if self.is_test:
            return {"clic": 5, "clic_hits": 1}.get(self.choice("dataset.num_input_features", _SCHEMAS), 2), None
        if self.get("batching.bucket_by_sequence_length", False):
            events = max(1, math.floor(60 * multiplier * self.get("batching.batch_multiplier", 1, float)))
            return events, events * size
        events = max(1, math.floor(self.get(f"{self.groups[0]}.batch_per_gpu", kind=int) * multiplier))
        padded = self.get(f"{self.groups[0]}.event_pad_size", -1, int)
        return events, events * padded if padded > 0 else None

    def settings(self) -> Tree:
        """Dotted recipe keys, over the `clic` recipe."""
        names = [name for group in self.groups for name in self.get(f"{group}.datasets", kind=list)]
        names = [name for name in names if "ttbar" in name][:1] or names if self.is_test else names
        trainable = self.choice(
            "setup.trainable", {name: name for name in ("all", "classification", "regression")}, "all"
        )
        optimizer = self.choice("setup.optimizer", {name: name for name in ("adam", "adamw", "sgd")})
        if optimizer != "sgd" and self.get(f"optimizer.{optimizer}.amsgrad", False):
            raise UsageError(f"{self.path}: optimizer.{optimizer}.amsgrad is not supported; set it to no")
        tree = {
            "model": self._model(),
            "loss": self._loss(trainable),
            "freeze": _FROZEN.get(trainable, []),
            "data": {"target": self.choice("dataset.target_particles", {"gen": "truth", "cand": "baseline"}, "gen")},
            "dtype": self.choice("setup.dtype", {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16"}, "float32"),
            "epochs": self.get("setup.num_epochs"),
            "seed": 1234,
            "best_metric": "loss",
            "optimizer": {
                "name": optimizer,
                "learning_rate": self.get("setup.lr", kind=float),
                "weight_decay": self.get(f"optimizer.{optimizer}.weight_decay", 0, float),
                "momentum": self.get("optimizer.sgd.momentum", 0.9),
                "nesterov": self.get("optimizer.sgd.nesterov", False),
            },
            "schedule": self._schedule(),
            "jet_algorithm": self.choice(
                "evaluation_jet_algo", {"ee_genkt_algorithm": "ee_genkt", "antikt_algorithm": "antikt"}
            ),
        }
        return {**flatten(tree), **self.location(names)}

    def _schedule(self) -> Tree:
        name, rate = self.get("setup.lr_schedule", None), self.get("setup.lr", kind=float)
        if name == "onecycle":
            return {
                "name": "one_cycle",
                "warmup_fraction": self.get("onecycle.warmup_ratio", 0.3),
                "warmup_start_rate": rate / self.get("onecycle.div_factor", 25, float),
                "end_rate": rate / self.get("onecycle.final_div", 1e5, float),
            }
        if name == "exponentialdecay":
            period = self.get("exponentialdecay.decay_steps")
            length = {"unit": "epochs", "period": 1} if period == "epoch" else {"unit": "steps", "period": period}
            rest = {
                "factor": self.get("exponentialdecay.decay_rate"),
                "staircase": self.get("exponentialdecay.staircase", True),
            }
            return {"name": "exponential", **length, **rest}
        return {"name": "cosine" if name == "cosinedecay" else "constant"}

    def _loss(self, trainable: str) -> Tree:
        def term(name: str, used: bool = True) -> Tree:
            kind, delta = self.choice(f"loss.{name}.type", _LOSS_KINDS), self.get(f"loss.{name}.delta", 1.0, float)
            return {"weight": used * self.get(f"loss.{name}_coef", kind=float), "kind": kind, "delta": delta}

        self.choice("loss.cls_loss.type", {"SigmoidFocalCrossEntropy": True})
        classifies = trainable != "regression"
        return {
            "class_weight": classifies * self.get("loss.classification_loss_coef", kind=float),
            "charge_weight": classifies * self.get("loss.charge_loss_coef", kind=float),
            "focal_gamma": self.get("loss.cls_loss.gamma", 2.0),
            "focal_alpha": self.get("loss.cls_loss.alpha", 0.25),
            **{
                name: term(f"{name}_loss", trainable != "classification")
                for name in ("pt", "eta", "sin_phi", "cos_phi", "energy")
            },
            "class_by_pt": self.get("dataset.cls_weight_by_pt", False),
            "regression_by_pt": self.get("dataset.reg_weight_by_pt", False),
            "event": self.get("loss.event_loss", "none"),
            "event_weight": self.get("loss.event_loss_coef", 0.0),
            "met": term("met_loss") if self.get("loss.met_loss", None) else None,
            "existence": "soft" if self.get("parameters.output_decoding.mask_reg_cls0", True) else "always",
        }

    def _model(self) -> Tree:
        def of(key: str, default: Any = _REQUIRED, kind: type | None = None) -> Any:
            return self.get(f"parameters.{key}", default, kind)

        def widths(head: str) -> list[int]:
            first, halves = (
                of(f"output_decoding.{head}_hidden_dim", kind=int),
                of(f"output_decoding.{head}_dim_decrease", True),
            )
            return [
                first >> (number if halves else 0)
                for number in range(of(f"output_decoding.{head}_num_layers", kind=int))
            ]

        name = self.choice("parameters.model", {"gnn_dense": "mlpf_gnn_dense", "transformer": "mlpf_transformer"})
        heads = {
            "widths": {head: widths(head) for head in ("id", "charge", "pt", "eta", "phi", "energy")},
            "activation": of("output_decoding.activation", "elu"),
            "dropout": of("output_decoding.dropout", 0.0, float),
            "layer_norm": of("output_decoding.layernorm", False),
            "use_classes": of("output_decoding.regression_use_classification", True),
            "momentum": "pt_correction" if of("output_decoding.pt_as_correction", False) else "direct",
        }
        model = {"name": name, "schema": self.choice("dataset.num_input_features", _SCHEMAS), "heads": heads}
        if name == "mlpf_transformer":
            return model | {
                "width": of("hidden_dim", 256),
                "attention_heads": of("num_heads", 8),
                "random_features": of("num_random_features", 256),
                "encoder_blocks": of("num_layers_encoder", 4),
                "id_blocks": of("num_layers_decoder_cls", 4),
                "regression_blocks": of("num_layers_decoder_reg", 4),
            }
        block = "combined_graph_layer"
        self.choice(f"parameters.{block}.kernel.type", {"NodePairGaussianKernel": True})
        self.choice(f"parameters.{block}.node_message.type", {"GHConvDense": True})
        self.choice("parameters.do_node_encoding", {True: True}, True)
        hidden = [of(f"{block}.ffn_dist_hidden_dim")] * of(f"{block}.ffn_dist_num_layers", 2, int)
        return model | {
            "width": of(f"{block}.node_message.output_dim"),
            "encoder_width": of("node_encoding_hidden_dim"),
            "encoder_activation": of("activation", "gelu"),
            "encoder_dropout": of("dropout", 0.0, float),
            "id_blocks": 1 if self.is_test else of("num_graph_layers_id"),
            "regression_blocks": of("num_graph_layers_reg"),
            "distance_widths": [*hidden, of(f"{block}.distance_dim")],
            "distance_activation": of(f"{block}.dist_activation", "linear"),
            "activation": of(f"{block}.activation", "elu"),
            "layer_norm": of(f"{block}.layernorm", False),
            "dropout": of(f"{block}.dropout", 0.0, float),
            "concatenate": self.choice("parameters.node_update_mode", {"additive": False, "concat": True}, "additive"),
            "skip_connection": of("skip_connection", False),
            "scale_inputs": self.get("setup.use_normalizer", True),
            "graph": {
                "messages": of(f"{block}.num_node_messages"),
                "bin_size": of(f"{block}.bin_size"),
                "max_bins": of(f"{block}.max_num_bins"),
                "distance_scale": of(f"{block}.kernel.dist_mult", 0.1, float),
                "distance_norm": of(f"{block}.kernel.dist_norm", "l2"),
                "clip_low": of(f"{block}.kernel.clip_value_low", 0.0, float),
                "normalize_degrees": of(f"{block}.node_message.normalize_degrees", False),
                "activation": of(f"{block}.node_message.activation", "elu"),
            },
        }
