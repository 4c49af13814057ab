"""Low-rank adaptation (Hu et al., 2021): a kernel stays as it is, and two thin matrices learn what is added to it."""

from __future__ import annotations

import fnmatch
import types
import weakref
from collections.abc import Sequence
from typing import Any, TypeAlias

import keras
from keras import layers, ops

from .private_keras import base_kernel, nested_layers, remove_adapter

Projection: TypeAlias = layers.Dense | layers.EinsumDense

# What `add_lora` froze in each model, so that `merge_lora` thaws exactly that.
_FROZEN: weakref.WeakKeyDictionary[keras.Model, list[keras.Variable | keras.Layer]] = weakref.WeakKeyDictionary()


def add_lora(
    model: keras.Model,
    rank: int = 8,
    alpha: float | None = None,
    projections: Sequence[str] = ("query", "value"),
    also_train: Sequence[str] = (),
) -> keras.Model:
    """Put adapters on a model's projections, and freeze all else but its head. Call it before `compile`.

    The head is every layer of `model.layers` that comes after the last one with an adapter. A layer that is already
    frozen gets no adapter. The adapters start at zero, so the model's outputs are unchanged at first.

    Args:
        model: A built model. It is changed in place.
        rank: The inner width of each adapter.
        alpha: An adapter's output is multiplied by `alpha / rank`. By default `alpha` is twice the rank.
        projections: Patterns for the names of the `Dense` and `EinsumDense` layers that get an adapter, at any depth.
            This package's blocks have `query`, `key`, `value`, `out`, `expand` and `contract`.
        also_train: Patterns for the names of further layers of `model.layers` that train whole.

    Returns:
        The same model.

    Raises:
        ValueError: If a pattern matches no layer, or the model has adapters already.

    Example:
        >>> model = add_lora(Bert("google-bert/bert-base-uncased", task="classification"), rank=8)
        >>> model.compile("adamw", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        >>> model.fit(inputs, labels)
        >>> merge_lora(model).save("model.keras")
    """
    if rank < 1 or (alpha is not None and alpha <= 0):
        raise ValueError(f"the rank and alpha should be positive, not {rank} and {alpha}")
    if not model.built:
        raise ValueError(f"{model.name} has no weights yet; build it first")
    if _adapted_layers(model):
        raise ValueError(f"{model.name} has adapters already; call merge_lora first")
    trainable_projections = [layer for layer in _projections_of(model) if layer.trainable]
    chosen = _matching(trainable_projections, projections, "trainable projection")
    if not chosen:
        raise ValueError("name at least one projection")
    trained_whole = _matching(model.layers, also_train, "layer")
    body = [layer for layer in _layers_before_head(model, chosen) if layer not in trained_whole]

    _FROZEN[model] = _freeze(body) + [base_kernel(layer) for layer in chosen]
    for layer in chosen:
        layer.enable_lora(rank, lora_alpha=alpha or 2 * rank)
        if type(layer) is layers.Dense:
            layer.call = types.MethodType(_call_through_adapter, layer)
    return model


def merge_lora(model: keras.Model) -> keras.Model:
    """Add each adapter's product to its kernel and remove the adapter, which leaves the plain model.

    The outputs stay the same up to rounding, and what `add_lora` froze is trainable again. A model without adapters is
    left as it is. Otherwise it is no longer compiled, since its optimizer belonged to the adapters.

    Args:
        model: A model. It is changed in place.

    Returns:
        The same model.

    Example:
        >>> merge_lora(model).export("saved_model")
    """
    adapted = _adapted_layers(model)
    if adapted:
        _undo_compile(model)
    for layer in adapted:
        kernel = base_kernel(layer)
        change = layer.lora_alpha / layer.lora_rank * ops.matmul(layer.lora_kernel_a, layer.lora_kernel_b)
        kernel.assign(ops.add(kernel, ops.cast(change, kernel.dtype)))
        remove_adapter(layer)
        if "call" in vars(layer):
            del layer.call
    for frozen in _FROZEN.pop(model, []):
        frozen.trainable = True
    return model


def _undo_compile(model: keras.Model) -> None:
    """A `predict` that was traced with the adapters would add them a second time."""
    model.compiled = False
    model.optimizer = None
    model.train_function = None
    model.test_function = None
    model.predict_function = None


def _call_through_adapter(layer: layers.Dense, inputs: Any, training: bool | None = None) -> Any:
    """Keras adds the product to the kernel first. That needs the whole kernel's gradient, which LoRA is to spare."""
    narrow = ops.matmul(inputs, layer.lora_kernel_a) * (layer.lora_alpha / layer.lora_rank)
    outputs = ops.matmul(inputs, base_kernel(layer)) + ops.matmul(narrow, layer.lora_kernel_b)
    if layer.bias is not None:
        outputs = ops.add(outputs, layer.bias)
    return layer.activation(outputs)


def _projections_of(model: keras.Model) -> list[Projection]:
    return [layer for layer in nested_layers(model) if isinstance(layer, Projection)]


def _adapted_layers(model: keras.Model) -> list[Projection]:
    return [layer for layer in _projections_of(model) if layer.lora_enabled]


def _matching(candidates: Sequence[keras.Layer], patterns: Sequence[str], kind: str) -> list[keras.Layer]:
    """The layers whose name matches any pattern. Each pattern must match one."""
    patterns = [patterns] if isinstance(patterns, str) else patterns
    names = list(dict.fromkeys(layer.name for layer in candidates if layer.weights))
    matched_names = set()
    for pattern in patterns:
        matches = [name for name in names if fnmatch.fnmatchcase(name, pattern)]
        if not matches:
            raise ValueError(f"no {kind} is called {pattern}; the model has {', '.join(names) or 'none'}")
        matched_names.update(matches)
    return [layer for layer in candidates if layer.name in matched_names]


def _layers_before_head(model: keras.Model, adapted: Sequence[keras.Layer]) -> list[keras.Layer]:
    body = list(model.layers)
    while not any(layer in adapted for layer in nested_layers(body[-1])):
        body.pop()
    return body


def _freeze(body: Sequence[keras.Layer]) -> list[keras.Variable | keras.Layer]:
    """Freeze weights rather than layers, since a frozen layer would hide its adapters from `trainable_weights`."""
    frozen: list[keras.Variable | keras.Layer] = []
    for layer in body:
        frozen += layer.trainable_weights
        batch_norms = [inner for inner in nested_layers(layer) if isinstance(inner, layers.BatchNormalization)]
        frozen += [batch_norm for batch_norm in batch_norms if batch_norm.trainable]
    for item in frozen:
        item.trainable = False
    return frozen
