"""The recipe fields that every task has. A task's `config.py` adds its own."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    PrivateAttr,
    SerializeAsAny,
    model_validator,
)

from tf_examples.config.section import Fraction, Section, Seed
from tf_examples.config.transfer import LoraSection, UnfreezeSection
from tf_examples.config.trees import Tree, merge, nest
from tf_examples.optimizers.schedules import Constant, Schedule
from tf_examples.optimizers.settings import AdamSettings, OptimizerSettings
from tf_examples.registry import LOGGERS, OPTIMIZERS, SCHEDULES, Registry

RecipeT = TypeVar("RecipeT", bound="Recipe")
BatchSize = Annotated[int, Field(gt=0, le=2**26)]

DEFAULT_OPTIMIZER = "adam"
DEFAULT_SCHEDULE = "constant"

# The fields of `data` that hold paths. Only tasks with pictures have the last four.
IMAGE_AND_MASK_PATHS = ("image_dir", "mask_dir", "eval_image_dir", "eval_mask_dir")
DATA_PATHS = ("dir", "train", "eval", "labels", *IMAGE_AND_MASK_PATHS)


class ModelSection(Section):
    """The model. Any other key of this section is an argument of its constructor, and is checked against it."""

    model_config = ConfigDict(extra="allow")

    name: str
    """A preset such as `resnet50`, or `module:function` for a model of your own."""
    weights: str | None = None
    """The weights to start from: a Hugging Face name, a folder, a weights file or another run."""

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments for the constructor."""
        return dict(self.model_extra or {})


class DataSection(Section):
    """Where the data is, and how it is split."""

    dir: str | None = None
    """The folder or file that holds the data. Its format is detected."""
    dataset: str | None = None
    """A named data set: `digits`, `synthetic`, or a TensorFlow Datasets name."""
    train: str | None = None
    """The path or glob of the training split."""
    eval: str | None = None
    """The path or glob of the evaluation split."""
    labels: str | None = None
    """A file that maps class names to indices."""
    holdout: Annotated[float, Field(gt=0, lt=1)] = 0.1
    """The share that is held out for evaluation, where the data has no evaluation split."""
    split_seed: Seed = 0
    """The seed that chooses the held-out examples."""
    fold: NonNegativeInt | None = None
    """For cross-validation, the one of `folds` parts to hold out, counted from 0."""
    folds: Annotated[int, Field(gt=1)] = 5
    """The number of parts for cross-validation."""
    selection_holdout: Annotated[float, Field(ge=0, lt=1)] = 0.1
    """The share of the training split that `patience` and `best_metric` choose on, where the other split is `test`."""
    separate_duplicates: bool = True
    """Whether equal examples are held out together, and the evaluation split's examples are kept out of training."""
    score_trained: bool = False
    """Whether the examples that the model was trained on are scored too. By default they are left out, and counted."""

    @property
    def origin(self) -> str | None:
        """The name or the path of the training data, if one is given."""
        return self.dataset or self.dir or self.train


def _chosen_by_name(registry: Registry, default: str) -> BeforeValidator:
    """Check a section against the settings class of the component that its `name` chooses."""

    def validate(section: Any) -> Any:
        if not isinstance(section, Mapping):
            return section
        name = str(section.get("name", default))
        return registry[name].settings.model_validate({**section, "name": name})

    return BeforeValidator(validate)


def _settings_of_loggers(sections: Any) -> Any:
    if not isinstance(sections, Mapping):
        return sections
    return {name: LOGGERS[name].settings.model_validate(section) for name, section in sections.items()}


class PartSection(Section):
    """How one part of a model is trained."""

    optimizer: Annotated[SerializeAsAny[OptimizerSettings], _chosen_by_name(OPTIMIZERS, DEFAULT_OPTIMIZER)] = Field(
        default_factory=lambda: AdamSettings(name=DEFAULT_OPTIMIZER)
    )
    """The optimizer, chosen by `optimizer.name`."""
    schedule: Annotated[SerializeAsAny[Schedule], _chosen_by_name(SCHEDULES, DEFAULT_SCHEDULE)] = Field(
        default_factory=lambda: Constant(name=DEFAULT_SCHEDULE)
    )
    """The learning-rate schedule, chosen by `schedule.name`."""


class LossScaleSection(Section):
    """Dynamic loss scaling, which is used with `dtype: fp16`."""

    initial: PositiveFloat = 2.0**15
    """The scale of the first step. It is halved after each overflow."""
    growth_steps: PositiveInt = 2000
    """The scale is doubled after this many steps without an overflow."""


class SmallDataSection(Section):
    """How a named recipe's batch and length are fitted to data that is smaller than it was made for.

    The batch is at most the training split. A batch or a length that you set yourself is never changed.
    """

    epochs: PositiveFloat | None = None
    """The length that the batch is chosen for. By default it is the named recipe's, or else `most_epochs`."""
    batch_size: PositiveInt | None = None
    """The largest batch that the length is chosen for. By default it is the named recipe's."""
    least_steps: PositiveInt = 500
    """The batch is halved, and then the run is lengthened, until it has this many steps."""
    least_batch_size: PositiveInt = 16
    """The batch is not halved below this."""
    most_epochs: PositiveFloat | None = None
    """A run is not lengthened past this many epochs, and a length in steps is cut to it."""


class Recipe(PartSection):
    """Every number of a run. It is frozen: `with_changes` makes a new one.

    A task subclasses it, to narrow `data` and to add sections of its own.
    """

    # The data set that is used when the user names none.
    default_dataset: ClassVar[str | None] = None
    # Patterns for the task's own keys that have no effect on training, and so may change when a run is resumed.
    evaluation_keys: ClassVar[tuple[str, ...]] = ()
    # Whether the model computes with coordinates, which a device must not round to bfloat16 along with all else.
    has_float32_parts: ClassVar[bool] = False

    family: str
    """The model family, which decides what tasks and named recipes there are."""
    task: str
    """What is learned, as one of the family's tasks."""
    task_class: str | None = None
    """The `Task` of your own that the run used. It is only recorded: pass it again with `--task`."""
    model: ModelSection
    """The model and its arguments."""
    data: DataSection = Field(default_factory=DataSection)
    """The data."""

    batch_size: BatchSize = 32
    """The number of examples in one optimizer step, over all replicas."""
    batch_per_replica: bool = False
    """Whether the recipe's batch is each replica's. A run multiplies it out, and records the global batch."""
    accumulation_steps: Annotated[int, Field(gt=0, le=2**16)] = 1
    """The number of micro-batches that each step is split into."""
    micro_batch_size: PositiveInt | None = None
    """Unless you set `accumulation_steps`, it is the fewest that give a replica at most this many examples at once."""
    eval_batch_size: BatchSize | None = None
    """The evaluation batch of each replica. By default it is the size of the replica's training micro-batch."""
    length_buckets: NonNegativeInt | Annotated[list[PositiveInt], Field(min_length=1)] | None = None
    """How many lengths batches of text or events are padded to, or a list of their upper limits. 0 pads each batch to
    about its own length. By default it is 6 under XLA and on HPU, which compile each shape anew, and 0 elsewhere."""
    epochs: PositiveFloat | None = None
    """The length of the run in epochs. Give this or `steps`."""
    steps: PositiveInt | None = None
    """The length of the run in optimizer steps."""
    max_steps_per_epoch: PositiveInt | None = None
    """Makes `epochs` and `eval_epochs` count epochs of at most this many steps. The schedule's epochs stay whole."""
    small_data: SmallDataSection | None = None
    """How the batch and the length are fitted to a small data set. Without it, they are not."""
    as_written: bool = False
    """Whether the recipe is neither fitted to the data nor stretched to the run, whose end its times may then pass."""
    seed: Seed = 0
    """The seed of the initial weights, the example order, augmentation and dropout."""

    dtype: Literal["fp32", "bf16", "fp16"] = "fp32"
    """The precision of the computation. The weights stay float32."""
    shard_optimizer: bool = False
    """Whether each of N replicas keeps and updates 1/N of the optimizer's state, in place of all of it."""
    steps_per_execution: Annotated[int, Field(gt=0, le=64)] | None = None
    """How many steps the device is given in one call. By default it is 8 for a long run of very short steps, else 1."""
    recompute: bool = False
    """Whether the backward pass computes activations again, which saves memory. For transformers and the 3-D U-Net."""
    loss_scale: LossScaleSection = Field(default_factory=LossScaleSection)
    """Loss scaling for fp16."""
    max_skipped_steps: PositiveInt = 10
    """A step whose loss is not finite is skipped. This many in a row end the run."""
    max_skipped_share: Fraction = 0.01
    """The run also ends when more than this share of its steps, and more than two, have been skipped in that way."""
    allow_non_finite_data: bool = False
    """Whether arrays from Python may hold NaN or infinity, as they may for a model or a task that masks them."""
    sync_batch_norm: bool | None = None
    """Whether batch norm takes its statistics over all replicas. By default it does where each holds under 16
    examples."""
    ema_decay: Fraction = 0.0
    """Above 0, a moving average of the weights is kept with this decay, and is what is evaluated and saved."""
    freeze: list[str] = Field(default_factory=list)
    """The layers that do not train: `backbone`, or patterns for their names such as `stage1_*`."""
    unfreeze: UnfreezeSection | None = None
    """When the layers of `freeze` start to train after all, at a lower rate. Without it, they never do."""
    lora: LoraSection | None = None
    """Low-rank adapters that train in place of a transformer's weights."""
    parts: dict[str, PartSection] = Field(default_factory=dict)
    """The `optimizer` and `schedule` of each further part of the model, such as CycleGAN's `discriminators`."""

    log_steps: PositiveInt | None = None
    """The steps between two log lines. By default a short run gets about twenty lines, and a long one uses 100."""
    loggers: list[str] = Field(default_factory=lambda: ["tensorboard"])
    """Where the curves go, besides `metrics.jsonl`: any of `tensorboard`, `wandb` and `mlflow`."""
    logging: Annotated[dict[str, SerializeAsAny[Section]], BeforeValidator(_settings_of_loggers)] = Field(
        default_factory=dict
    )
    """The settings of each logger, under its name, such as `logging.wandb.project`."""
    eval_steps: PositiveInt | None = None
    """The steps between two evaluations. Without this or `eval_epochs`, the run is evaluated only at its end."""
    eval_epochs: PositiveFloat | None = None
    """The epochs between two evaluations."""
    checkpoint_steps: PositiveInt | None = None
    """The steps between two checkpoints."""
    checkpoint_minutes: PositiveFloat = 10.0
    """A checkpoint is also saved whenever this much time has passed since the last one."""
    keep_checkpoints: PositiveInt = 3
    """How many of the newest checkpoints are kept, besides the best one."""
    best_metric: str | None = None
    """The metric that chooses the best checkpoint. By default it is the task's first."""
    best_mode: Literal["min", "max"] | None = None
    """Whether the lowest or the highest `best_metric` is best. By default the metric itself says."""
    patience: PositiveInt | None = None
    """Training stops after this many evaluations in a row that do not beat the best."""

    # The dotted keys that the user set, as opposed to those of a named recipe.
    _user_keys: frozenset[str] = PrivateAttr(default=frozenset())

    @model_validator(mode="after")
    def _check_length_and_loggers(self: RecipeT) -> RecipeT:
        if (self.epochs is None) == (self.steps is None):
            raise ValueError("a recipe needs its length as either epochs or steps")
        for name in self.loggers:
            LOGGERS.require(name)
        return self

    @classmethod
    def from_tree(cls: type[RecipeT], tree: Tree, user_keys: Iterable[str] = ()) -> RecipeT:
        """Check nested settings. `user_keys` are the dotted keys that the user set."""
        recipe = cls.model_validate(tree)
        recipe._user_keys = frozenset(user_keys)
        return recipe

    @property
    def user_keys(self) -> frozenset[str]:
        """The dotted keys that came from the user's flags or recipe file, or from the stored run."""
        return self._user_keys

    def part_sections(self) -> dict[str, PartSection]:
        """Return the main part's section and each further one, under the prefix of its keys, such as `parts.wide.`."""
        return {"": self, **{f"parts.{name}.": part for name, part in self.parts.items()}}

    def with_changes(self: RecipeT, changes: Mapping[str, Any]) -> RecipeT:
        """Return a recipe with some fields replaced.

        Args:
            changes: New values, under dotted keys such as `data.image_size`.
        """
        tree = self.model_dump()
        for key, value in changes.items():
            tree = merge(tree, nest(key, value))
        return self.from_tree(tree, self._user_keys)

    def with_defaults(self: RecipeT, defaults: Mapping[str, Any]) -> RecipeT:
        """Like `with_changes`, except that what the user set stays. A checkpoint's own settings come in this way."""
        return self.with_changes({key: value for key, value in defaults.items() if key not in self._user_keys})
