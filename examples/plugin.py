"""A plug-in with one of everything: a model, a task with its metric, an optimizer, a schedule, a reader and a logger.

It trains an autoencoder to take the noise out of signals that are stored in a NumPy archive:

    python examples/plugin.py signals.npz   # writes some signals
    tf-examples train --plugin=examples/plugin.py --model=autoencoder --data_dir=signals.npz --loggers=csv
"""

import csv
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import tf_examples

# The reader. It returns anything that `tf_examples.train` takes as data.


@tf_examples.register_reader("npz", recognizes=lambda path: path.suffix == ".npz")
def read_signals(path: Path) -> dict[str, np.ndarray]:
    with np.load(path) as archive:
        if "signals" not in archive:
            raise tf_examples.UsageError(f"{path} has no array called signals")
        return {"x": archive["signals"]}


# The task, with a recipe field of its own.


class DenoisingRecipe(tf_examples.Recipe):
    noise: float = 0.2


@tf_examples.register_task("denoising", recipe=DenoisingRecipe)
class Denoising(tf_examples.Task):
    # The direction decides which checkpoint is the best one.
    lower_is_better: Mapping[str, bool] = {"residual_noise": True}

    def __init__(self, recipe: DenoisingRecipe) -> None:
        self.noise = recipe.noise

    def losses(self, model: keras.Model, batch: tf_examples.Batch, training: bool) -> dict[str, tf.Tensor]:
        clean = batch["x"]
        # Each example has its own seed, so its noise is the same on any number of ranks.
        noise = tf.map_fn(
            lambda seed: tf.random.stateless_normal(clean.shape[1:], seed, stddev=self.noise),
            batch["seed"],
            fn_output_signature=tf.float32,
        )
        restored = model(clean + noise, training=training)
        errors = tf.reduce_mean(tf.square(restored - clean), axis=1)
        return {"loss": tf_examples.weighted_sum(errors, batch)}

    def score(self, model: keras.Model, batch: tf_examples.Batch) -> tf_examples.Scores:
        losses = self.losses(model, batch, training=False)
        return tf_examples.Scores(losses, sums={"squared_error": losses["loss"]})

    def metrics(self, totals: tf_examples.Totals) -> dict[str, float]:
        root_mean_square = np.sqrt(totals.sums["squared_error"] / totals.examples)
        return {"residual_noise": root_mean_square / self.noise}


# The optimizer. The engine gives it its rate, and the recipe's `weight_decay` and `clip_norm`.


class LionSettings(tf_examples.OptimizerSettings):
    beta_1: float = 0.9
    beta_2: float = 0.99


@tf_examples.register_optimizer("lion", settings=LionSettings)
def lion(settings: LionSettings) -> keras.optimizers.Optimizer:
    return keras.optimizers.Lion(beta_1=settings.beta_1, beta_2=settings.beta_2)


# The schedule. It inherits the warm-up.


@tf_examples.register_schedule("halving")
class Halving(tf_examples.Schedule):
    every: int = 100

    def decay(self, step: int, peak: float, length: tf_examples.RunLength) -> float:
        return peak * 0.5 ** (step // self.every)


# The logger. It runs on rank 0 alone.


class CsvSettings(tf_examples.LoggerSettings):
    file: str = "curves.csv"


@tf_examples.register_logger("csv", settings=CsvSettings)
class CsvLogger(tf_examples.Logger):
    def open(self, run: tf_examples.Run) -> None:
        self.path = run.folder / self.settings.file

    def log(self, step: int, split: str, values: Mapping[str, float]) -> None:
        with self.path.open("a", newline="") as file:
            csv.writer(file).writerows((step, split, name, value) for name, value in values.items())


# The model family, with the recipe that brings all of the above together.

RECIPE: dict[str, Any] = {
    "model": {"bottleneck": 8},
    "batch_size": 32,
    "steps": 400,
    "eval_steps": 100,
    "optimizer": {"name": "lion", "learning_rate": 0.005, "weight_decay": 0.1},
    "schedule": {"name": "halving", "every": 100},
}


@tf_examples.register_model("autoencoder", tasks=["denoising"], recipes={"reference": RECIPE})
def autoencoder(input_shape: tuple[int], bottleneck: int) -> keras.Model:
    (length,) = input_shape
    return keras.Sequential([keras.Input(input_shape), keras.layers.Dense(bottleneck), keras.layers.Dense(length)])


def write_signals(path: str, count: int = 512, length: int = 64) -> None:
    """Sine waves of one frequency, each with its own phase."""
    phases = np.random.default_rng(0).uniform(0, 2 * np.pi, (count, 1))
    np.savez(path, signals=np.sin(np.linspace(0, 4 * np.pi, length) + phases))


if __name__ == "__main__":
    write_signals(sys.argv[1])
