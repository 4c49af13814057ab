"""Recipe fields of particle flow."""

from __future__ import annotations

from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from tf_examples.config.recipe import DataSection, Recipe, Section, Seed


class EventData(DataSection):
    # The first so many of each data set. With `simulated` and `synthetic`, how many are made.
    train_events: PositiveInt | None = None
    eval_events: PositiveInt | None = None
    process: str = "ttbar"
    simulation_seed: Seed = 0
    synthetic_elements: PositiveInt = 140
    # A batch of long events has fewer of them, so that it holds at most this many elements, or one event.
    max_batch_elements: PositiveInt | None = None
    # Pad at least this far, for devices that want one shape.
    pad_to: PositiveInt = 1
    target: Literal["truth", "baseline"] = "truth"


class Term(Section):
    weight: NonNegativeFloat = 10.0
    kind: Literal["huber", "squared", "absolute", "squared_log", "log_cosh"] = "huber"
    delta: PositiveFloat = 1.0


class ParticleLoss(Section):
    class_weight: NonNegativeFloat = 200.0
    focal_gamma: NonNegativeFloat = 2.0
    focal_alpha: float = Field(default=0.25, gt=0, lt=1)
    charge_weight: NonNegativeFloat = 1.0
    pt: Term = Field(default_factory=Term)
    eta: Term = Field(default_factory=Term)
    sin_phi: Term = Field(default_factory=Term)
    cos_phi: Term = Field(default_factory=Term)
    energy: Term = Field(default_factory=Term)
    class_by_pt: bool = False
    regression_by_pt: bool = False

    event: Literal["none", "sliced_wasserstein", "hist_2d", "gen_jet_mse", "gen_jet_logcosh"] = "none"
    event_weight: NonNegativeFloat = 1.0
    met: Term | None = None
    # In these two terms a particle counts by the probability that it exists, or if it does, or always.
    existence: Literal["soft", "hard", "always"] = "soft"


class ParticleFlowRecipe(Recipe):
    data: EventData = Field(default_factory=EventData)
    loss: ParticleLoss = Field(default_factory=ParticleLoss)
    # Jets are found in the first so many evaluated events. 0 needs no FastJet.
    physics_events: NonNegativeInt = 10_000
    jet_algorithm: Literal["ee_genkt", "antikt"] = "ee_genkt"
    least_jet_pt: PositiveFloat = 5.0


RECIPE = ParticleFlowRecipe
