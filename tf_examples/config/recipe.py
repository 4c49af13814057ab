"""The recipe fields that every task has."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    PrivateAttr,
)

Fraction = Annotated[float, Field(ge=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True)


class ModelSection(Section):
    """Any other key is an argument of the model's constructor, and is checked against it."""

    model_config = ConfigDict(extra="allow")

    name: str
    weights: str | None = None

    @property
    def arguments(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class DataSection(Section):
    dir: str | None = None
    dataset: str | None = None
    train: str | None = None
    eval: str | None = None
    labels: str | None = None
    # For data that comes without an evaluation split.
    holdout: Annotated[float, Field(gt=0, lt=1)] = 0.1
    split_seed: Seed = 0
    # Hold out this one of `folds` parts instead, counted from 0.
    fold: NonNegativeInt | None = None
    folds: Annotated[int, Field(gt=1)] = 5


class OptimizerSection(Section):
    name: Literal["sgd", "adam", "adamw", "rmsprop", "lars", "lamb", "ftrl"] = "adam"
    # The peak rate is `learning_rate` if that is set, else `base_rate` scaled from `base_batch_size` by the rule.
    learning_rate: NonNegativeFloat | None = None
    base_rate: NonNegativeFloat = 1e-3
    base_batch_size: PositiveInt = 256
    rate_scaling: Literal["none", "linear", "sqrt"] = "none"
    momentum: Fraction = 0.9
    nesterov: bool = False
    beta_1: Fraction = 0.9
    beta_2: Fraction = 0.999
    rho: Fraction = 0.9
    centered: bool = False
    epsilon: NonNegativeFloat = 1e-8
    initial_accumulator: PositiveFloat = 0.1
    trust_coefficient: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0.0
    # Biases and normalisation parameters are the weights with fewer than two axes.
    decay_vectors: bool = False
    clip_norm: PositiveFloat | None = None


class ScheduleSection(Section):
    name: Literal["constant", "step", "cosine", "polynomial", "exponential", "inverse_sqrt", "one_cycle"] = "constant"
    # The first of these three that is set gives the length of the warm-up.
    warmup_steps: NonNegativeInt | None = None
    warmup_epochs: NonNegativeFloat | None = None
    warmup_fraction: Fraction = 0.0
    warmup_start_rate: NonNegativeFloat = 0.0
    # The unit of `boundaries`, `period`, `decay_start` and `decay_end`.
    unit: Literal["epochs", "steps", "fraction"] = "epochs"
    boundaries: list[NonNegativeFloat] = Field(default_factory=list)
    factor: PositiveFloat = 0.1
    period: PositiveFloat = 1.0
    staircase: bool = True
    decay_start: NonNegativeFloat = 0.0
    decay_end: PositiveFloat | None = None
    end_rate: NonNegativeFloat = 0.0
    power: PositiveFloat = 1.0


class PartSection(Section):
    """How one part of a model is trained, where a task has several."""

    optimizer: OptimizerSection = Field(default_factory=OptimizerSection)
    schedule: ScheduleSection = Field(default_factory=ScheduleSection)


class LossScaleSection(Section):
    initial: PositiveFloat = 2.0**15
    growth_steps: PositiveInt = 2000


class Recipe(PartSection):
    """A task's own recipe class narrows `data` and adds sections."""

    # The data set that is used when the user names none.
    default_dataset: ClassVar[str | None] = None

    family: str
    task: str
    model: ModelSection
    data: DataSection = Field(default_factory=DataSection)

    batch_size: PositiveInt = 32
    accumulation_steps: PositiveInt = 1
    # Per replica. Default: the replica's training micro-batch.
    eval_batch_size: PositiveInt | None = None
    epochs: PositiveFloat | None = None
    steps: PositiveInt | None = None
    # Makes `epochs` and `eval_epochs` count shorter epochs. The schedule keeps to whole ones.
    max_steps_per_epoch: PositiveInt | None = None
    seed: Seed = 0

    dtype: Literal["fp32", "bf16", "fp16"] = "fp32"
    loss_scale: LossScaleSection = Field(default_factory=LossScaleSection)
    max_skipped_steps: PositiveInt = 10
    sync_batch_norm: bool = False
    ema_decay: Fraction = 0.0
    # Layers that do not train: `backbone`, or patterns for their names such as `stage1_*`.
    freeze: list[str] = Field(default_factory=list)
    parts: dict[str, PartSection] = Field(default_factory=dict)

    log_steps: PositiveInt | None = None
    eval_steps: PositiveInt | None = None
    eval_epochs: PositiveFloat | None = None
    checkpoint_steps: PositiveInt | None = None
    checkpoint_minutes: PositiveFloat = 10.0
    keep_checkpoints: PositiveInt = 3
    best_metric: str | None = None
    # Stop after this many evaluations in a row that do not beat the best.
    patience: PositiveInt | None = None

    # The dotted keys that the user set, as opposed to a named recipe.
    _given: set[str] = PrivateAttr(default_factory=set)

    def adopt(self, section: str, values: Mapping[str, Any]) -> None:
        """Take a checkpoint's or a data set's own settings, where the user gave none."""
        for name, value in values.items():
            if f"{section}.{name}" not in self._given:
                setattr(getattr(self, section), name, value)
