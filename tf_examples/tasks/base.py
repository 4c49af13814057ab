"""The contract between a task and the engine."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tf_examples.config.recipe import Recipe
from tf_examples.data.in_memory import as_source
from tf_examples.data.order import Order, ShuffledOrder
from tf_examples.data.source import Arrays, Source, Splits
from tf_examples.errors import UsageError

Batch = dict[str, tf.Tensor]
MAIN_PART = "main"
# In `Scores.rows`: whether each example is gathered at all.
KEEP = "keep"


@dataclass(frozen=True)
class Context:
    """What a task is told besides its recipe."""

    cache_dir: Path
    training: bool = True
    # What a Python caller passed to `train` or `evaluate`.
    data: Any = None
    eval_data: Any = None
    loss: Any = None
    # When reading a stored run: its folder, and the `facts` it saved.
    run_folder: Path | None = None
    facts: Mapping[str, Any] = field(default_factory=dict)


class Scores(NamedTuple):
    """What one evaluation batch yields. `losses` and `sums` must leave out rows of weight 0."""

    losses: Mapping[str, tf.Tensor]
    # Tensors of a fixed shape, added up over all batches and replicas.
    sums: Mapping[str, tf.Tensor] = {}
    # Tensors with a row per example, gathered for metrics that need every prediction.
    rows: Mapping[str, tf.Tensor] = {}


class Rows:
    """The gathered rows of an evaluation: each example once, in the data's order, with its `index`."""

    def __init__(self, batches: Sequence[Arrays]) -> None:
        self._batches = batches
        self._order = np.argsort(np.concatenate([batch["index"] for batch in batches] or [np.zeros(0)]), kind="stable")

    def __len__(self) -> int:
        return len(self._order)

    def __iter__(self) -> Iterator[Arrays]:
        places = [(batch, row) for batch in self._batches for row in range(len(batch["index"]))]
        for batch, row in (places[place] for place in self._order):
            yield {name: values[row] for name, values in batch.items()}

    def column(self, name: str) -> np.ndarray:
        """For values whose shape is the same in every batch."""
        return np.concatenate([batch[name] for batch in self._batches])[self._order]


@dataclass(frozen=True)
class Totals:
    """The scores of a whole evaluation."""

    examples: int
    # Arrays, many of them without axes.
    sums: dict[str, Any]
    rows: Rows


@dataclass(frozen=True)
class Part:
    """Variables with an optimizer of their own, set in the recipe's `parts`, trained by `terms` (default: all)."""

    name: str
    variables: Sequence[keras.Variable]
    terms: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Serving:
    """What `export` writes: a function from raw inputs to named outputs, with the preprocessing inside."""

    function: Callable[..., Mapping[str, tf.Tensor]]
    # One named spec for each argument.
    signature: Sequence[tf.TensorSpec]
    # Arguments on which the exported file is checked against `function`.
    example: Sequence[np.ndarray]
    # Other names for the inputs in ONNX, which allows more than TensorFlow does.
    onnx_names: Mapping[str, str] = field(default_factory=dict)


class Task:
    """Subclass this and write `losses`; the rest has defaults.

    Besides the source's own keys, a batch has a row per example in `index`, `weight` (1, or 0 for padding), `seed`
    (for stateless random functions) and `place` (in the global batch). None depends on the number of replicas.
    """

    recipe: Any
    # JSON values learned from the data, such as class names. Saved with the run; a change forbids resuming.
    facts: dict[str, Any]
    # Set this to a function of (example, training) for work that cannot be done on a batch, such as decoding.
    prepare_example: Callable[[Batch, bool], Batch] | None = None
    # False where `score` uses operations that XLA cannot compile.
    compiles_score = True

    def open(self, recipe: Recipe, context: Context) -> Splits:
        """Find and check the data. Raise UsageError for whatever is wrong with it."""
        if context.data is None:
            raise UsageError(f"the {recipe.task} task takes its data from Python: tf_examples.train(..., data=(x, y))")
        return Splits(as_source(context.data), None if context.eval_data is None else as_source(context.eval_data))

    def model_arguments(self) -> dict[str, Any]:
        """Offered to the model's constructor, which gets those that it asks for."""
        return {}

    def attach(self, model: keras.Model) -> None:
        """Called once with the built model, to check that it suits the data."""

    def backbone(self, model: keras.Model) -> list[keras.Layer]:
        """What `freeze: [backbone]` means."""
        return [layer for layer in model.layers if not layer.name.startswith(("logits", "head_"))]

    def order(self, splits: Splits, batch_size: int, seed: int) -> Order:
        return ShuffledOrder(len(splits.train or ()), batch_size, seed)

    def fetch(self, source: Source, indices: np.ndarray, seeds: np.ndarray, training: bool) -> Arrays:
        """Override this where what is read is drawn at random, such as a patch or a partner. It runs on one thread."""
        return source.fetch(indices)

    def ragged_keys(self, source: Source, training: bool) -> Collection[str]:
        """The keys of `fetch` whose second axis varies."""
        return source.ragged

    def prepare_batch(self, batch: Batch, training: bool) -> Batch:
        """Runs in the input pipeline. Each row's result must not depend on the other rows."""
        return batch

    def losses(self, model: keras.Model, batch: Batch, training: bool) -> Mapping[str, tf.Tensor]:
        """Each term of the loss, summed over the batch with its weights. The engine divides by the counts."""
        raise NotImplementedError

    def counts(self, batch: Batch) -> Mapping[str, tf.Tensor]:
        """What to divide a term by, such as real tokens. A term that is not named here is divided by the examples."""
        return {}

    def parts(self, model: keras.Model) -> list[Part]:
        return [Part(MAIN_PART, model.trainable_variables)]

    def score(self, model: keras.Model, batch: Batch) -> Scores:
        return Scores(self.losses(model, batch, False))

    def metrics(self, totals: Totals) -> dict[str, float]:
        """Every metric but `loss`, which the engine adds. The first is what the best checkpoint is chosen by.

        `examples`, if given, replaces the count of rows, as where one question is several windows.
        """
        return {}

    def report(self, totals: Totals, folder: Path | None) -> None:
        """After the last evaluation: print details, and write pictures into `folder` if there is one."""

    def save_assets(self, folder: Path) -> None:
        """Write what prediction needs besides `facts`, such as a vocabulary."""

    def restore(self, recipe: Recipe, context: Context) -> None:
        """Takes the place of `open` before `predict` and `serving`: set up from `context.facts`, without data.

        `model_arguments` and `attach` follow, as after `open`. `facts` is empty where the weights are not a run's.
        """

    def predict(self, model: keras.Model, inputs: Sequence[Path], output: Path) -> dict[str, Any]:
        """Write predictions for files or folders into the folder `output`. Returns `examples` and what was written."""
        raise UsageError(f"the {self.recipe.task} task of {self.recipe.family} has no predict")

    def serving(self, model: keras.Model) -> Serving:
        raise UsageError(f"the {self.recipe.task} task of {self.recipe.family} has no export")


def weighted_sum(per_example: tf.Tensor, batch: Batch) -> tf.Tensor:
    """The float32 sum over real rows, even where a padding row's value is not finite."""
    return tf.reduce_sum(tf.math.multiply_no_nan(tf.cast(per_example, tf.float32), batch["weight"]))
