"""A mixture of experts: a router sends each row to one or two of several layers.

See Lepikhin et al., 2020 (GShard), Fedus et al., 2021 (Switch Transformer) and Rajbhandari et al., 2022 (the residual
form). Every shape follows from the input's shape alone, so the layer compiles with XLA.
"""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from typing import Any, Literal

import keras
from keras import ops

from ..registry import serializable

GateNoise = Literal["rsample", "jitter"]

_JITTER = 0.01
_TINY = 1e-9
# The capacity is worked out in whole numbers, from a factor that is exact to two decimals.
_FACTOR_STEPS = 100


@serializable
class MixtureOfExperts(keras.Layer):
    """Gives each row the weighted outputs of the `top_k` experts that a learned router prefers for it.

    It takes [batch, ..., width], in which each vector along the last axis is a row, and returns [batch, ..., the
    experts' width]. A masked row takes no expert's capacity, does not count in the balance, and gives zeros.

    The capacity, the noise and the balance loss apply in training alone. Otherwise every row gets its experts, so a
    prediction does not depend on the rest of its batch.

    Args:
        experts: The layers, each from [rows, width] to [rows, one width for all]. A number gives so many linear layers
            that keep the width.
        top_k: 1 weighs the chosen expert by its probability. 2 scales the two probabilities to add up to 1.
        capacity_factor: An expert takes at most this many times its even share of the choices, rounded up. First
            choices come before second ones, and earlier rows before later ones. A row that no expert takes gives
            zeros. None sets no limit, and runs every expert on every row.
        min_capacity: An expert has room for at least so many rows.
        balance_weight: The weight of the loss, given to `add_loss`, that is 1 where the rows are spread evenly and the
            number of experts where one gets them all.
        gate_noise: `rsample` draws the experts from the router's probabilities, and `jitter` scales each of the
            router's inputs by up to 1%.
        residual: A further expert that every row passes through, and whose output is mixed with the others' in learned
            shares. True gives a linear layer.
        seed: For the noise.

    Example:
        >>> def feed_forward():
        ...     return keras.Sequential([keras.layers.Dense(256, activation="gelu"), keras.layers.Dense(64)])
        >>> tokens = keras.Input((None, 64))
        >>> outputs = tokens + MixtureOfExperts([feed_forward() for _ in range(4)], top_k=2)(tokens)
    """

    def __init__(
        self,
        experts: int | Sequence[keras.Layer],
        top_k: int = 1,
        *,
        capacity_factor: float | None = 1.0,
        min_capacity: int = 0,
        balance_weight: float = 0.01,
        gate_noise: GateNoise | None = None,
        residual: bool | keras.Layer = False,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not isinstance(experts, int | Sequence):
            raise TypeError("experts should be a number, or a list with a layer for each expert")
        self.supports_masking = True
        self.num_experts = experts if isinstance(experts, int) else len(experts)
        self.top_k = top_k
        self.capacity_factor = capacity_factor
        self.min_capacity = min_capacity
        self.balance_weight = balance_weight
        self.gate_noise = gate_noise
        self.has_residual = residual is not False
        self.seed = seed
        # Linear experts are made in `build`, which knows their width.
        self.experts = [] if isinstance(experts, int) else list(experts)
        self.shared_expert = None if isinstance(residual, bool) else residual
        self.seed_generator = keras.random.SeedGenerator(seed) if gate_noise else None
        self._check_settings()

    def _check_settings(self) -> None:
        if self.top_k not in (1, 2):
            raise ValueError(f"top_k should be 1 or 2, not {self.top_k}")
        if self.num_experts < self.top_k:
            raise ValueError(f"top_k={self.top_k} needs at least so many experts, and there are {self.num_experts}")
        if len(set(map(id, self.experts))) < len(self.experts):
            raise ValueError("one layer is listed as several experts; make a new layer for each")
        if self.capacity_factor is not None and not self.capacity_factor >= 1 / _FACTOR_STEPS:
            raise ValueError(f"capacity_factor should be at least 0.01, or None for no limit: {self.capacity_factor}")
        if self.capacity_factor is None and self.min_capacity:
            raise ValueError("min_capacity needs a capacity_factor")
        if self.min_capacity < 0 or self.balance_weight < 0:
            raise ValueError("min_capacity and balance_weight should not be negative")
        if self.gate_noise not in (None, "rsample", "jitter"):
            raise ValueError(f"gate_noise should be rsample, jitter or None, not {self.gate_noise!r}")

    def build(self, input_shape: Sequence[int | None]) -> None:
        width = input_shape[-1]
        rows = keras.KerasTensor((None, width), self.compute_dtype)
        if not self.experts:
            self.experts = [self._linear(width, f"expert{number}") for number in range(self.num_experts)]
        self.output_width = self.experts[0](rows).shape[-1]
        if self.has_residual and self.shared_expert is None:
            self.shared_expert = self._linear(self.output_width, "shared_expert")
        shared = [self.shared_expert] if self.has_residual and self.shared_expert else []
        shapes = {tuple(expert(rows).shape) for expert in [*self.experts, *shared]}
        if shapes != {(None, self.output_width)}:
            raise ValueError(f"every expert should give [rows, one width], and they give {sorted(map(str, shapes))}")

        # In float32, because half precision would make ties of near choices.
        self.router = keras.layers.Dense(self.num_experts, use_bias=False, dtype="float32", name="router")
        self.router.build((None, width))
        if self.has_residual:
            self.mixer = keras.layers.Dense(2, activation="softmax", dtype=self.dtype_policy, name="mixer")
            self.mixer.build((None, width))

    def _linear(self, width: int | None, name: str) -> keras.Layer:
        return keras.layers.Dense(width, dtype=self.dtype_policy, name=name)

    def call(self, inputs: Any, mask: Any = None, training: bool | None = None) -> Any:
        rows = ops.reshape(inputs, (-1, inputs.shape[-1]))
        is_real = ops.ones_like(rows[:, :1], "bool") if mask is None else ops.cast(ops.reshape(mask, (-1, 1)), "bool")
        rows = ops.where(is_real, rows, ops.zeros_like(rows))

        probabilities, choices = self._route(rows, training)
        choices = choices * ops.cast(is_real, "float32")
        if training and self.balance_weight:
            self.add_loss(self.balance_weight * _imbalance(probabilities, choices[0]))
        if training and self.capacity_factor is not None:
            outputs = self._run_within_capacity(rows, probabilities, choices)
        else:
            outputs = self._run_on_all_rows(rows, probabilities, choices, training)

        if self.shared_expert is not None:
            shares = self.mixer(rows)
            shared = ops.cast(self.shared_expert(rows, training=training), self.compute_dtype)
            outputs = shares[:, :1] * outputs + shares[:, 1:] * shared
        outputs = ops.where(is_real, outputs, ops.zeros_like(outputs))
        return ops.reshape(outputs, (*ops.shape(inputs)[:-1], self.output_width))

    def _route(self, rows: Any, training: bool | None) -> tuple[Any, Any]:
        """Return the probabilities, [rows, experts], and the choices as one-hot vectors, [top_k, rows, experts]."""
        rows = ops.cast(rows, "float32")
        if training and self.gate_noise == "jitter":
            rows = rows * self._uniform(rows, 1 - _JITTER, 1 + _JITTER)
        logits = self.router(rows)
        preferences = logits
        if training and self.gate_noise == "rsample":
            # The largest logit under Gumbel noise is a draw from the softmax.
            preferences = logits - ops.log(-ops.log(self._uniform(logits, _TINY, 1.0)))
        _, chosen = ops.top_k(ops.stop_gradient(preferences), self.top_k)
        probabilities = ops.exp(ops.log_softmax(logits))  # `softmax` warns of a single expert
        return probabilities, ops.one_hot(ops.transpose(chosen), self.num_experts, dtype="float32")

    def _uniform(self, like: Any, low: float, high: float) -> Any:
        return keras.random.uniform(ops.shape(like), low, high, "float32", self.seed_generator)

    def _gates(self, probabilities: Any, choices: Any) -> Any:
        """Return the weight of each choice, in the shape of `choices`."""
        gates = probabilities * choices
        if self.top_k > 1:
            gates = gates / ops.maximum(ops.sum(gates, axis=(0, 2), keepdims=True), _TINY)
        return ops.cast(gates, self.compute_dtype)

    def _run_on_all_rows(self, rows: Any, probabilities: Any, choices: Any, training: bool | None) -> Any:
        gates = ops.sum(self._gates(probabilities, choices), axis=0)
        outputs = 0
        for number, expert in enumerate(self.experts):
            outputs += gates[:, number : number + 1] * ops.cast(expert(rows, training=training), self.compute_dtype)
        return outputs

    def _run_within_capacity(self, rows: Any, probabilities: Any, choices: Any) -> Any:
        """Each expert runs on a fixed number of slots, of which the unused ones hold zeros."""
        slots_each = self._capacity(ops.shape(rows)[0])
        capacity = self._capacity(ops.sum(ops.cast(choices[0], "int32")))  # of the rows that are not masked
        queue = ops.cast(ops.reshape(choices, (-1, self.num_experts)), "int32")
        places = ops.cumsum(queue, axis=0) - 1
        admitted = queue * ops.cast(places < capacity, "int32")

        # A choice that is turned away goes to slot 0, with a row of zeros and a weight of 0.
        first_slots = ops.arange(self.num_experts, dtype="int32") * slots_each
        slots = ops.sum(admitted * (first_slots + places), axis=1)
        sent = ops.tile(rows, (self.top_k, 1)) * ops.cast(ops.sum(admitted, axis=1, keepdims=True), rows.dtype)
        received = ops.scatter(slots[:, None], sent, (self.num_experts * slots_each, rows.shape[-1]))
        received = ops.reshape(received, (self.num_experts, slots_each, rows.shape[-1]))
        results = [expert(received[number], training=True) for number, expert in enumerate(self.experts)]

        # Along the first axis, TensorFlow's gradient would be sparse, and XLA fails on what follows from that.
        all_slots = ops.reshape(ops.stack(results), (1, -1, self.output_width))
        returned = ops.take(ops.cast(all_slots, self.compute_dtype), slots, axis=1)
        returned = ops.reshape(returned, (self.top_k, -1, self.output_width))
        kept_choices = ops.reshape(ops.cast(admitted, "float32"), ops.shape(choices))
        gates = ops.sum(self._gates(probabilities, kept_choices), axis=2, keepdims=True)
        return ops.sum(gates * returned, axis=0)

    def _capacity(self, row_count: Any) -> Any:
        """A Python number stays one, since JAX needs that for a shape."""
        factor = Fraction(self.capacity_factor or 0).limit_denominator(_FACTOR_STEPS)
        share = factor * self.top_k / self.num_experts
        capacity = (row_count * share.numerator + share.denominator - 1) // share.denominator
        if isinstance(row_count, int):
            return min(max(capacity, self.min_capacity), row_count)
        return ops.minimum(ops.maximum(capacity, self.min_capacity), row_count)

    def compute_output_shape(self, input_shape: Sequence[int | None]) -> tuple[int | None, ...]:
        return (*input_shape[:-1], self.output_width)

    def get_config(self) -> dict[str, Any]:
        serialize = keras.saving.serialize_keras_object
        return {
            "name": self.name,
            "trainable": self.trainable,
            "dtype": keras.dtype_policies.serialize(self.dtype_policy),
            "experts": [serialize(expert) for expert in self.experts] or self.num_experts,
            "top_k": self.top_k,
            "capacity_factor": self.capacity_factor,
            "min_capacity": self.min_capacity,
            "balance_weight": self.balance_weight,
            "gate_noise": self.gate_noise,
            "residual": self.has_residual if self.shared_expert is None else serialize(self.shared_expert),
            "seed": self.seed,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> MixtureOfExperts:
        layers = {key: keras.saving.deserialize_keras_object(config[key]) for key in ("experts", "residual")}
        return cls(**{**config, **layers})


def _imbalance(probabilities: Any, first_choices: Any) -> Any:
    """The number of experts, times the sum over them of their share of the rows times their mean probability."""
    is_real = ops.sum(first_choices, axis=1, keepdims=True)
    count = ops.maximum(ops.sum(is_real), 1.0)
    shares = ops.sum(first_choices, axis=0) / count
    mean_probabilities = ops.sum(probabilities * is_real, axis=0) / count
    return first_choices.shape[1] * ops.sum(shares * mean_probabilities)
