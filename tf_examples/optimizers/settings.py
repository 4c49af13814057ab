"""The recipe fields of each optimizer. They are apart from the update rules, which import TensorFlow."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from tf_examples.config.section import Fraction, Section

if TYPE_CHECKING:
    import keras

_SCALING_EXPONENTS = {"none": 0.0, "sqrt": 0.5, "linear": 1.0}
# Keras's names for a bias, and for a normalisation's scale and offset.
_VECTOR_NAMES = ("bias", "gamma", "beta", "scale")


def is_vector(variable: keras.Variable) -> bool:
    """Return whether a variable is a bias or a scale. Those of `MultiHeadAttention` and `EinsumDense` have two axes."""
    return len(variable.shape) < 2 or variable.name in _VECTOR_NAMES


class OptimizerSettings(Section):
    """The fields that every optimizer has. An optimizer of your own subclasses this to add more.

    Example:
        >>> class LionSettings(tf_examples.OptimizerSettings):
        ...     beta_1: float = 0.9
    """

    name: str
    """The optimizer: `sgd`, `adam`, `adamw`, `rmsprop`, `lars`, `lamb`, `ftrl`, or a plug-in's."""
    learning_rate: NonNegativeFloat | None = None
    """The peak rate, used as given; other parts follow in proportion. Without it, the peak is from `base_rate`."""
    base_rate: NonNegativeFloat = 1e-3
    """The peak rate at a global batch of `base_batch_size`."""
    base_batch_size: PositiveInt = 256
    """The global batch that `base_rate` is meant for."""
    rate_scaling: Literal["none", "linear", "sqrt"] | NonNegativeFloat = "none"
    """How the peak rate follows the global batch. A number is the exponent, which is 0.5 under `sqrt`."""
    layer_decay: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Below 1, each Transformer block has this share of the next one's rate, and only the head has the whole rate."""
    weight_decay: NonNegativeFloat = 0.0
    """An L2 term under SGD, Adam, RMSprop and FTRL; part of the update of LARS and LAMB; else decoupled decay."""
    decay_vectors: bool = False
    """Whether biases, normalisation scales and other weights with fewer than two axes decay too."""
    clip_norm: PositiveFloat | None = None
    """The largest norm that the whole step's gradient may have, after it is reduced over all replicas."""

    def peak_rate(self, batch_size: int) -> float:
        """Return the highest learning rate of a run with this global batch."""
        if self.learning_rate is not None:
            return self.learning_rate
        exponent = _SCALING_EXPONENTS[self.rate_scaling] if isinstance(self.rate_scaling, str) else self.rate_scaling
        return self.base_rate * (batch_size / self.base_batch_size) ** exponent

    def decay_for(self, variable: keras.Variable) -> float:
        """Return the weight decay of a variable."""
        return self.weight_decay if self.decay_vectors or not is_vector(variable) else 0.0


class SGDSettings(OptimizerSettings):
    """Stochastic gradient descent with momentum."""

    momentum: Fraction = 0.9
    """The share of the last update that carries over."""
    nesterov: bool = False
    """Whether Nesterov's momentum is used."""


class LambSettings(OptimizerSettings):
    """LAMB: Adam in which each layer's rate follows the ratio of its weights' norm to its update's."""

    beta_1: Fraction = 0.9
    """The decay of the moving average of the gradients."""
    beta_2: Fraction = 0.999
    """The decay of the moving average of the squared gradients."""
    epsilon: NonNegativeFloat = 1e-8
    """What is added to the denominator."""


class AdamSettings(LambSettings):
    """Adam and AdamW."""

    amsgrad: bool = False
    """Whether the denominator keeps the largest value that it has had (Reddi et al., 2018)."""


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
