"""A particle, or none, for each track and cluster of an event."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_examples.config.recipe import Recipe
from tf_examples.console import progress_bar, warn
from tf_examples.data.cache import cached_folder
from tf_examples.data.order import LengthOrder, Order
from tf_examples.data.source import Arrays, Splits, digest
from tf_examples.data.splits import existing, matching, pick_splits
from tf_examples.errors import RunError, UsageError, import_extra, suggest
from tf_examples.models.physics.schemas import SCHEMAS
from tf_examples.tasks.base import KEEP, Batch, Context, Scores, Serving, Task, Totals, weighted_sum
from tf_examples.tasks.particle_flow import predictions
from tf_examples.tasks.particle_flow.config import ParticleFlowRecipe
from tf_examples.tasks.particle_flow.events.catalog import DataSet, find_data_sets, named_folder
from tf_examples.tasks.particle_flow.events.simulate import simulate
from tf_examples.tasks.particle_flow.events.source import Events, Expected, StoredEvents, SyntheticEvents
from tf_examples.tasks.particle_flow.loss import ELEMENT_TERMS, event_losses
from tf_examples.tasks.particle_flow.measure import Comparison, compare, physics_metrics
from tf_examples.tasks.particle_flow.plots import plot_physics

_SCALING_EVENTS = 500


class ParticleFlow(Task):
    recipe: ParticleFlowRecipe

    def restore(self, recipe: Recipe, context: Context) -> None:
        name = recipe.model.arguments.get("schema", "clic")
        if name not in SCHEMAS:
            raise UsageError(f"model.schema={name}: {suggest(str(name), SCHEMAS)}")
        self._schema, self._cache_dir = SCHEMAS[name], context.cache_dir
        self._expected = Expected(name, self._schema.features, self._schema.element_types, len(self._schema.classes))
        self._train: Events | None = None
        self._comparisons: dict[str, Comparison] = {}

    def open(self, recipe: Recipe, context: Context) -> Splits:
        self.restore(recipe, context)
        where = self.recipe.data
        if context.data is not None:
            raise UsageError("particle flow reads its events from files; pass a path or a data set's name")
        if self.recipe.physics_events:
            import_extra("fastjet", "jets"), import_extra("matplotlib", "plots")
        evaluation: Events | None = None
        if where.dataset == "synthetic":
            counts = (where.train_events or 1024, where.eval_events or 128)
            self._train, evaluation = (
                SyntheticEvents(n, where.synthetic_elements, self._expected, s) for s, n in enumerate(counts)
            )
        else:
            sets = self._data_sets()
            held = find_data_sets(matching(where.eval), self._cache_dir) if where.eval else sets
            evaluation = self._events(held, 1, where.eval_events) or (
                self._events(held, 0, where.eval_events) if where.eval else None
            )
            self._train = self._events(sets, 0, where.train_events) if context.training or not evaluation else None
        for source in filter(None, (self._train, evaluation)):
            source.least_length = where.pad_to
        return Splits(self._train, evaluation)

    def _data_sets(self) -> list[DataSet]:
        where = self.recipe.data
        if where.dataset == "simulated":
            how = (
                where.process,
                {"train": where.train_events or 20_000, "test": where.eval_events or 2000},
                where.simulation_seed,
            )
            name = f"simulated-1-{digest(str(how))}"
            paths = [cached_folder(self._cache_dir, name, lambda folder: simulate(folder, *how, os.cpu_count() or 1))]
        elif where.dataset:
            paths = [path for name in where.dataset.split(",") for path in named_folder(name.strip(), where.dir)]
        else:
            paths = matching(where.train) if where.train else [existing(where.dir, "--data_dir")] if where.dir else []
        return find_data_sets(paths, self._cache_dir)

    def _events(self, sets: list[DataSet], role: int, limit: int | None) -> StoredEvents | None:
        """`role` is 0 for training and 1 for evaluation."""
        groups = [each[name] for each in sets if (name := pick_splits(each, "the data set")[role])]
        return StoredEvents(groups, limit, self._expected, self._cache_dir) if groups else None

    def attach(self, model: keras.Model) -> None:
        # Stored weights are loaded afterwards, and bring their own scaling.
        for layer in model.layers:
            if self._train and getattr(layer, "scaled", False):
                sample = np.unique(np.linspace(0, len(self._train) - 1, _SCALING_EVENTS).astype(int))
                layer.adapt(np.concatenate([event["X"] for event in self._train.read(sample)]))

    def order(self, splits: Splits, batch_size: int, seed: int) -> Order:
        return LengthOrder(splits.train.lengths, batch_size, seed, self.recipe.data.max_batch_elements)  # type: ignore[union-attr,arg-type]

    def counts(self, batch: Batch) -> dict[str, tf.Tensor]:
        return dict.fromkeys(ELEMENT_TERMS, weighted_sum(tf.math.count_nonzero(batch["X"][..., 0], 1), batch))

    def _losses(self, outputs: tf.Tensor, batch: Batch) -> dict[str, tf.Tensor]:
        terms = event_losses(self.recipe.loss, batch["X"], batch[self.recipe.data.target], outputs)
        return {name: weighted_sum(values, batch) for name, values in terms.items()}

    def losses(self, model: keras.Model, batch: Batch, training: bool) -> dict[str, tf.Tensor]:
        return self._losses(model(batch["X"], training=training), batch)

    def score(self, model: keras.Model, batch: Batch) -> Scores:
        outputs = model(batch["X"], training=False)
        rows = {
            "kind": batch["X"][..., 0],
            "truth": batch["truth"],
            "baseline": batch["baseline"],
            "model": _particles(outputs),
        }
        return Scores(self._losses(outputs, batch), rows={**rows, KEEP: batch["index"] < self.recipe.physics_events})

    def metrics(self, totals: Totals) -> dict[str, float]:
        events = [
            {key: rows[event["kind"] != 0] for key, rows in event.items() if np.ndim(rows) == 2}
            for event in totals.rows
        ]
        if broken := sum(not np.isfinite(event["model"]).all() for event in events):
            warn(f"the model's outputs are not finite in {broken} of {len(events)} events, so no jets are measured")
        self._comparisons = {} if broken else self._compare(events)
        return physics_metrics(self._comparisons, self._schema.classes)

    def _compare(self, events: list[Arrays]) -> dict[str, Comparison]:
        return compare(events, self.recipe.jet_algorithm, self.recipe.least_jet_pt) if events else {}

    def report(self, totals: Totals, folder: Path | None) -> None:
        if folder and self._comparisons:
            plot_physics(self._comparisons, self._schema.classes, folder / "pictures")

    def predict(self, model: keras.Model, inputs: Sequence[Path], output: Path) -> dict[str, Any]:
        """A data set's test split, or all of a parquet file."""
        sets, limit = find_data_sets(inputs, self._cache_dir), self.recipe.data.eval_events
        if not (source := self._events(sets, 1, limit) or self._events(sets, 0, limit)):
            raise UsageError(f"--input: {inputs[0]} has no events")
        signature = [tf.TensorSpec([None, None, self._schema.features])]
        run = tf.function(lambda x: _particles(model(x, training=False)), input_signature=signature, autograph=False)
        size = self.recipe.eval_batch_size or self.recipe.batch_size
        size = max(1, min(size, (self.recipe.data.max_batch_elements or 1 << 62) // int(source.lengths.max())))

        def batches() -> Iterator[list[Arrays]]:
            with progress_bar(len(source), "predicting", "event") as bar:
                for indices in np.split(np.arange(len(source)), range(size, len(source), size)):
                    batch = source.fetch(indices)
                    batch["model"] = run(batch["X"]).numpy()
                    if len(broken := indices[~np.isfinite(batch["model"]).all((1, 2))]):
                        raise RunError(f"the model's outputs for event {broken[0]} are not finite")
                    yield [
                        {key: rows[row, :n] for key, rows in batch.items()}
                        for row, n in enumerate(source.lengths[indices])
                    ]
                    bar.update(len(indices))

        path = output / predictions.FILE
        count = predictions.write_predictions(batches(), path)
        compared = self._compare(list(itertools.islice(predictions.read_predictions(path), self.recipe.physics_events)))
        metrics = {
            name: None if np.isnan(value) else value
            for name, value in physics_metrics(compared, self._schema.classes).items()
        }
        return {"examples": count, "files": [str(path)], "metrics": metrics}

    def serving(self, model: keras.Model) -> Serving:
        signature = [tf.TensorSpec([None, None, self._schema.features], tf.float32, "x")]
        example = SyntheticEvents(2, 60, self._expected, 0).fetch(np.arange(2))["X"]
        return Serving(lambda x: {"particles": model(x, training=False)}, signature, [example], onnx_names={"x": "x:0"})


def _particles(outputs: tf.Tensor) -> tf.Tensor:
    """In the targets' columns. A logit that is not finite spoils its row, so that it cannot pass for "no particle"."""
    choices = tf.stack([tf.argmax(outputs[..., :-8], -1), tf.argmax(outputs[..., -8:-5], -1) - 1], -1)
    return tf.concat([tf.cast(choices, tf.float32), outputs[..., -5:]], -1) + 0 * tf.reduce_sum(outputs, -1, True)


TASK = ParticleFlow
