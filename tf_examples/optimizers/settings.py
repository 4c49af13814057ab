"""The recipe fields of each optimizer. They are apart from the update rules, which import TensorFlow."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from tf_examples.config.section import Fraction, Section

_SCALING_EXPONENTS = {"none": 0.0, "sqrt": 0.5, "linear": 1.0}


class OptimizerSettings(Section):
    """The fields that every optimizer has. An optimizer of your own subclasses this to add more.

    Example:
        >>> class LionSettings(tf_examples.OptimizerSettings):
        ...     beta_1: float = 0.9
    """

    name: str
    """The optimizer: `sgd`, `adam`, `adamw`, `rmsprop`, `lars`, `lamb`, `ftrl`, or a plug-in's."""
    learning_rate: NonNegativeFloat | None = None
    """The peak rate, used as given. Without it, the peak is `base_rate` scaled to the global batch."""
    base_rate: NonNegativeFloat = 1e-3
    """The peak rate at a global batch of `base_batch_size`."""
    base_batch_size: PositiveInt = 256
    """The global batch that `base_rate` is meant for."""
    rate_scaling: Literal["none", "linear", "sqrt"] = "none"
    """How the peak rate follows the global batch."""
    weight_decay: NonNegativeFloat = 0.0
    """An L2 term under SGD, Adam, RMSprop and FTRL; part of the update of LARS and LAMB; else decoupled decay."""
    decay_vectors: bool = False
    """Whether weights with fewer than two axes, such as biases and normalisation scales, decay too."""
    clip_norm: PositiveFloat | None = None
    """The largest norm that the whole step's gradient may have, after it is reduced over all replicas."""

    def peak_rate(self, batch_size: int) -> float:
        """Return the highest learning rate of a run with this global batch."""
        if self.learning_rate is not None:
            return self.learning_rate
        return self.base_rate * (batch_size / self.base_batch_size) ** _SCALING_EXPONENTS[self.rate_scaling]

    def decay_for(self, shape: Sequence[int]) -> float:
        """Return the weight decay of a variable of this shape."""
        return self.weight_decay if len(shape) > 1 or self.decay_vectors else 0.0


class SGDSettings(OptimizerSettings):
    """Stochastic gradient descent with momentum."""

    momentum: Fraction = 0.9
    """The share of the last update that carries over."""
    nesterov: bool = False
    """Whether Nesterov's momentum is used."""


class AdamSettings(OptimizerSettings):
    """Adam, and AdamW and LAMB, which build on it."""

    beta_1: Fraction = 0.9
    """The decay of the moving average of the gradients."""
    beta_2: Fraction = 0.999
    """The decay of the moving average of the squared gradients."""
    epsilon: NonNegativeFloat = 1e-8
    """What is added to the denominator."""


class RMSpropSettings(OptimizerSettings):
    """RMSprop."""

    rho: Fraction = 0.9
    """The decay of the moving average of the squared gradients."""
    momentum: Fraction = 0.9
    """The share of the last update that carries over."""
    centered: bool = False
    """Whether the gradient is divided by its standard deviation, rather than by its root mean square."""
    epsilon: NonNegativeFloat = 1e-8
    """What is added to the denominator."""


class LarsSettings(SGDSettings):
    """LARS: SGD in which each layer's rate follows the ratio of its weights' norm to its gradient's."""

    trust_coefficient: PositiveFloat = 1e-3
    """The factor on that ratio."""
    epsilon: NonNegativeFloat = 1e-8
    """What is added to the denominator."""


class FtrlSettings(OptimizerSettings):
    """FTRL, without an L1 term."""

    initial_accumulator: PositiveFloat = 0.1
    """What is added to each weight's sum of squared gradients."""


class CustomSettings(OptimizerSettings):
    """The record of a Keras optimizer that was passed to `tf_examples.train`. It is never built from this record."""

    class_name: str = ""
    """The optimizer's class."""
    config: dict[str, Any] = Field(default_factory=dict)
    """What its `get_config` returned."""
