"""Recognises an optimizer that averages over ranks by itself, as `tf_examples.horovod.DistributedOptimizer` makes."""

from __future__ import annotations

from keras.optimizers import LossScaleOptimizer, Optimizer


class AveragingApply:
    """The base class of what takes the place of such an optimizer's `apply`."""


def is_distributed(optimizer: Optimizer | None) -> bool:
    """Return whether `optimizer`, or the one inside a `LossScaleOptimizer`, comes from `DistributedOptimizer`."""
    inner = without_loss_scale(optimizer)
    return isinstance(inner, Optimizer) and isinstance(inner.apply, AveragingApply)


def without_loss_scale(optimizer: Optimizer) -> Optimizer:
    """Return the optimizer inside a `LossScaleOptimizer`, or else `optimizer` itself."""
    return optimizer.inner_optimizer if isinstance(optimizer, LossScaleOptimizer) else optimizer
