"""BERT, DistilBERT, ALBERT, ELECTRA and RoBERTa: one encoder, with each family's differences and heads.

Inputs are `token_ids`, `mask` and `token_types`. What comes out follows `task`:

    features            the last layer, [batch, length, width]
    classification      logits, [batch, classes]
    question_answering  start and end logits, [batch, length, 2]
    pretraining         `words` at the further input `places`; for BERT and ALBERT `order` at `starts`; for ELECTRA,
                        which samples by `draws`, `corrupted_ids` and `replaced`
"""

from __future__ import annotations

import dataclasses
from typing import Any

import keras
import numpy as np
from keras import KerasTensor, layers

from ..convert.encoders import load_encoder, stored_architecture
from ..layers.attention import Nonlinearity, TransformerBlock, normal
from ..registry import Constructor, Weights, register
from .layers import Bias, Pick, ReplaceBySamples, SequenceLayout, TokenEmbeddings

TASKS = ("features", "classification", "question_answering", "pretraining")


@dataclasses.dataclass(frozen=True)
class Architecture:
    vocab_size: int = 30_522
    width: int = 768
    depth: int = 12
    heads: int = 12
    # Default: four times the width, and the width.
    hidden: int | None = None
    embedding_width: int | None = None
    max_positions: int = 512
    token_types: int = 2
    activation: str = "gelu"
    epsilon: float = 1e-12
    dropout: float = 0.1
    attention_dropout: float = 0.1
    # From scratch, attention starts on each token's neighbours, which a short run would spend its steps finding.
    start_local: bool = False


def _dense(units: int, name: str, activation: str | None = None, **options: Any) -> layers.Dense:
    return layers.Dense(units, activation, kernel_initializer=normal(0.02), name=name, **options)


def _stack(x: KerasTensor, bias: KerasTensor, size: Architecture, shared: bool, prefix: str = "") -> KerasTensor:
    x = layers.Dropout(size.dropout, name=f"{prefix}dropout")(x)
    if x.shape[-1] != size.width or shared:
        x = _dense(size.width, f"{prefix}projection")(x)
    options = {key: getattr(size, key) for key in ("activation", "dropout", "attention_dropout", "epsilon")}
    count = 1 if shared else size.depth
    blocks = [
        TransformerBlock(size.heads, size.hidden or 4 * size.width, **options, name=f"{prefix}block{n}")
        for n in range(count)
    ]
    for number in range(size.depth):
        x = blocks[number % count](x, bias)
    return x


def _build(family: str, size: Architecture, task: str, num_classes: int) -> keras.Model:
    def integers(name: str) -> KerasTensor:
        return inputs.setdefault(name, keras.Input([None], dtype="int32", name=name))

    inputs: dict[str, KerasTensor] = {}
    ids, (positions, bias), types = (
        integers("token_ids"),
        SequenceLayout(name="layout")(integers("mask")),
        integers("token_types"),
    )
    narrow, offset = size.embedding_width or size.width, 2 * (family == "roberta")
    embed = TokenEmbeddings(
        size.vocab_size, narrow, size.max_positions, offset, size.token_types, size.epsilon, name="embeddings"
    )
    pooler = _dense(
        size.width, "head_pooler", "relu" if family == "distilbert" else "gelu" if family == "electra" else "tanh"
    )

    def encode(ids: KerasTensor) -> KerasTensor:
        return _stack(embed([ids, positions, types]), bias, size, family == "albert")

    def words(x: KerasTensor) -> KerasTensor:
        x = _dense(narrow, "head_words_dense")(Pick(name="head_words_pick")([x, integers("places")]))
        x = layers.LayerNormalization(epsilon=size.epsilon, name="head_words_norm")(Nonlinearity(size.activation)(x))
        return Bias(dtype="float32", name="head_words_bias")(embed(x, scoring=True))

    outputs: Any
    if task == "classification":
        x = layers.Dropout(size.dropout, name="head_dropout")(pooler(encode(ids)[:, 0]))
        outputs = _dense(num_classes, "logits", dtype="float32")(x)
    elif task == "question_answering":
        outputs = _dense(2, "head_span", dtype="float32")(encode(ids))
    elif task == "features":
        outputs = encode(ids)
    elif family == "electra":
        heads = max(1, size.heads // 3)
        small = dataclasses.replace(size, heads=heads, width=size.width // size.heads * heads, hidden=None)
        outputs = {"words": words(_stack(embed([ids, positions, types]), bias, small, False, "generator_"))}
        draws = inputs["draws"] = keras.Input([None], name="draws")
        outputs["corrupted_ids"] = ReplaceBySamples(dtype="float32")([ids, inputs["places"], outputs["words"], draws])
        x = Nonlinearity(size.activation)(_dense(size.width, "head_replaced_dense")(encode(outputs["corrupted_ids"])))
        outputs["replaced"] = _dense(1, "head_replaced", dtype="float32")(x)[..., 0]
    else:
        outputs = {"words": words(x := encode(ids))}
        if family in ("bert", "albert"):
            outputs["order"] = _dense(2, "head_order", dtype="float32")(
                pooler(Pick(name="head_order_pick")([x, integers("starts")]))
            )
    return keras.Model(inputs, outputs, name=family)


def _start_local(model: keras.Model) -> None:
    """Near positions get similar vectors, and equal query and key weights make similar vectors attend to each other."""
    table = model.get_layer("embeddings").tables["position"].embeddings
    columns = np.arange(table.shape[1])
    angles = np.arange(table.shape[0])[:, None] * (columns // 2 * 2 + 1) / len(columns) + columns % 2 * np.pi / 2
    table.assign(0.05 * np.sin(angles))
    for attention in (layer.attentions[0] for layer in model.layers if isinstance(layer, TransformerBlock)):
        weights = attention.query.kernel * (50 * attention.query.kernel.shape[0] ** -0.5)
        attention.query.kernel.assign(weights)
        attention.key.kernel.assign(weights)


def _preset(family: str, names: tuple[str, ...], title: str = "", **usual: Any) -> Constructor:
    def construct(
        weights: Weights = None,
        *,
        task: str = "features",
        num_classes: int = 2,
        vocab_size: int | None = None,
        **architecture: Any,
    ) -> keras.Model:
        if task not in TASKS:
            raise ValueError(f"task should be one of {', '.join(TASKS)}, not {task!r}")
        given: dict[str, Any] = architecture | ({"vocab_size": vocab_size} if vocab_size else {})
        fields = {field.name for field in dataclasses.fields(Architecture)}
        stored = {key: value for key, value in stored_architecture(weights, family).items() if key in fields}
        # A checkpoint decides the size. Dropout is the caller's to change.
        size = Architecture(**usual | given | stored | {key: value for key, value in given.items() if "dropout" in key})
        model = _build(family, size, task, num_classes)
        if size.start_local:
            _start_local(model)
        model = load_encoder(model, weights)
        model.adopted_arguments = dataclasses.asdict(size)
        return model

    construct.__name__ = construct.__qualname__ = title or names[0]
    construct.__doc__ = "Keywords are the fields of `Architecture`; `weights` bring their own."
    return register(*names)(construct)


_LARGE: dict[str, Any] = {"width": 1024, "depth": 24, "heads": 16}
_ALBERT: dict[str, Any] = {
    "vocab_size": 30_000,
    "embedding_width": 128,
    "activation": "gelu_new",
    "dropout": 0.0,
    "attention_dropout": 0.0,
}
_ROBERTA: dict[str, Any] = {"vocab_size": 50_265, "max_positions": 514, "token_types": 1, "epsilon": 1e-5}

Bert = _preset("bert", ("bert", "bert_base"), "Bert")
DistilBert = _preset("distilbert", ("distilbert",), "DistilBert", depth=6, token_types=0)
Albert = _preset("albert", ("albert", "albert_base"), "Albert", **_ALBERT)
Electra = _preset("electra", ("electra", "electra_base"), "Electra")
Roberta = _preset("roberta", ("roberta", "roberta_base"), "Roberta", **_ROBERTA)
_preset("bert", ("bert_large",), **_LARGE)
_preset("albert", ("albert_large",), **_ALBERT | _LARGE)
