"""The recipe fields of particle flow."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from tf_examples.config.recipe import DataSection, Recipe, Section, Seed

# A run that measures fewer events is a trial, whose plots would show nothing and take longer than its training.
LEAST_EVENTS_TO_DRAW = 100


class EventData(DataSection):
    """Which events are read, and how they are batched."""

    train_events: PositiveInt | None = None
    """How many training events are read from the start of each data set, or made by `simulated` and `synthetic`."""
    eval_events: PositiveInt | None = None
    """How many evaluation events are read from the start of each data set, or made by `simulated` and `synthetic`."""
    eval_dataset: str | None = None
    """Named data sets in `data.dir` whose test splits are evaluated, in place of those of `data.dataset`."""
    keep_in_memory: bool = False
    """Whether an event stays in memory once it is read from its file. That takes about 150 bytes for a CLIC element."""
    process: str = "ttbar"
    """The collisions that `--dataset=simulated` makes: `ttbar`, `qq`, `ww_fullhad` or `zh_tautau`."""
    simulation_seed: Seed = 0
    """The seed of `--dataset=simulated`."""
    simulation_version: Literal[1, 3] = 1
    """The version of the published data that `--dataset=simulated` follows. Version 3 has the generator's truth."""
    synthetic_elements: PositiveInt = 140
    """The mean number of elements in an event of `--dataset=synthetic`."""
    max_batch_elements: PositiveInt | None = None
    """A batch of long events has fewer of them, so that it holds at most this many elements, or else one event."""
    batch_shares: dict[str, Annotated[float, Field(gt=0, le=1)]] = Field(default_factory=dict)
    """For a data set's name, its share of `batch_size`. Data sets with different shares are batched apart."""
    pad_to: PositiveInt = 1
    """Events are padded to at least this many elements, which helps devices that want a single shape."""
    target: Literal["truth", "baseline"] = "truth"
    """Whether the model learns the true particles, or those of the rule-based baseline."""


class Term(Section):
    """One regression term of the loss."""

    weight: NonNegativeFloat = 10.0
    """The term's weight, where 0 leaves it out."""
    kind: Literal["huber", "squared", "absolute", "squared_log", "log_cosh"] = "huber"
    """How the error is measured."""
    delta: PositiveFloat = 1.0
    """The error at which the Huber loss turns from quadratic to linear."""


class ParticleLoss(Section):
    """The terms of MLPF's loss, and their weights."""

    presence_weight: NonNegativeFloat = 0.0
    """The weight of the cross-entropy on whether an element gives a particle. Only `mlpf_attention` has that head."""
    class_weight: NonNegativeFloat = 200.0
    """The weight of the focal loss on the particle's class."""
    focal_gamma: NonNegativeFloat = 2.0
    """How strongly the focal loss discounts the classes that are already right."""
    focal_alpha: float = Field(default=0.25, gt=0, lt=1)
    """The focal loss's weight on the true class, where the others have 1 minus this. Not for `mlpf_attention`."""
    charge_weight: NonNegativeFloat = 1.0
    """The weight of the cross-entropy on the particle's charge, which `mlpf_attention` does not predict."""
    pt: Term = Field(default_factory=Term)
    """The term for the transverse momentum."""
    eta: Term = Field(default_factory=Term)
    """The term for the pseudorapidity."""
    sin_phi: Term = Field(default_factory=Term)
    """The term for the sine of the azimuth."""
    cos_phi: Term = Field(default_factory=Term)
    """The term for the cosine of the azimuth."""
    energy: Term = Field(default_factory=Term)
    """The term for the energy."""
    class_by_pt: bool = False
    """Whether the class and charge terms weight each element by its measured pt."""
    regression_by_pt: bool = False
    """Whether the five regression terms weight each element by its measured pt."""
    event: Literal["none", "sliced_wasserstein", "hist_2d", "gen_jet_mse", "gen_jet_logcosh"] = "none"
    """A term that compares whole events: their sets of momenta, their pt over eta and phi, or their jets' pt."""
    event_weight: NonNegativeFloat = 1.0
    """The weight of the `event` term."""
    met: Term | None = None
    """A term for the event's missing transverse momentum."""
    existence: Literal["soft", "hard", "always"] = "soft"
    """In `event` and `met`, a predicted particle counts by the probability that it exists, if it does, or always."""


class ParticleFlowRecipe(Recipe):
    """The recipe of the particle flow task."""

    has_float32_parts = True
    evaluation_keys = (
        "data.eval_*",
        "data.keep_in_memory",
        "physics_events",
        "jet_algorithm",
        "jet_radius",
        "least_jet_pt",
    )

    data: EventData = Field(default_factory=EventData)
    """The events."""
    loss: ParticleLoss = Field(default_factory=ParticleLoss)
    """The loss."""
    physics_events: NonNegativeInt = 10_000
    """In how many of the first evaluated events the physics is measured; with 0, FastJet is not needed."""
    jet_algorithm: Literal["ee_genkt", "antikt"] | None = None
    """How jets are found. By default it is generalised kt for CLIC and CLD, and anti-kt for CMS and Delphes."""
    jet_radius: Annotated[float, Field(gt=0, le=3)] | None = None
    """The jets' R. By default it is 0.4, but 0.7 for `ee_genkt` on data of version 1."""
    least_jet_pt: PositiveFloat | None = None
    """Jets with a lower pt, in GeV, are left out. By default it is 5, but 3 for CMS data of version 3."""
