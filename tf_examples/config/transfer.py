"""The recipe fields that say which weights of a pretrained model train, and when."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat

from tf_examples.config.section import Section


class LoraSection(Section):
    """Low-rank adapters train in place of the model's weights, and are merged into them when the model is saved.

    Setting any of these fields turns LoRA on. The head, which is all that follows the last adapter, trains whole.
    """

    rank: Annotated[int, Field(gt=0, le=4096)] = 8
    """The inner width of each adapter."""
    alpha: PositiveFloat | None = None
    """An adapter's output is multiplied by `alpha / rank`. By default `alpha` is twice the rank."""
    projections: list[str] = Field(default_factory=lambda: ["query", "value"], min_length=1)
    """The dense layers that get an adapter: any of `query`, `key`, `value`, `out`, `expand` and `contract`."""
    also_train: list[str] = Field(default_factory=list)
    """Patterns for the names of further layers that train whole."""


class UnfreezeSection(Section):
    """When the layers of `freeze` start to train, and at what rate."""

    at: NonNegativeFloat
    """How long the layers stay frozen, in `unfreeze.unit`. With 0 they train from the start, at their lower rate."""
    unit: Literal["epochs", "steps", "fraction"] = "epochs"
    """What `unfreeze.at` counts. A `fraction` is a share of the run."""
    rate_factor: PositiveFloat = 0.1
    """What the schedule's rate is multiplied by for the layers that were frozen."""
    keep_frozen: list[str] = Field(default_factory=list)
    """Patterns for the layers that never train, such as `*_bn`."""
