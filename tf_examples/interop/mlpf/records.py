"""What particleflow writes while it trains, beside the run folder's own files."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from tf_examples.callbacks.base import Callback, Run
from tf_examples.config.recipe import Recipe
from tf_examples.console import warn
from tf_examples.engine.runtime import Runtime
from tf_examples.errors import RunError, import_extra
from tf_examples.files import write_json, write_text
from tf_examples.interop.mlpf.plots import draw_predictions
from tf_examples.interop.mlpf.samples import Sample
from tf_examples.tasks.particle_flow.config import ParticleFlowRecipe


class Recorder(Callback):
    """Keeps copies of the files that a run began with. Each version's recorder adds its own files.

    Args:
        runtime: The started job.
        copies: The text to write under each name in the run folder.
    """

    def __init__(self, runtime: Runtime, copies: Mapping[str, str]) -> None:
        self._runtime = runtime
        self._copies = copies

    def on_train_begin(self, run: Run) -> None:
        if run.is_chief:
            for name, text in self._copies.items():
                write_text(run.folder / name, text)

    def on_chief(self, run: Run, write: Callable[[], None]) -> None:
        """Have rank 0 write files, while the other ranks wait for longer than they would for a step."""

        def guarded() -> None:
            try:
                write()
            except OSError as error:
                raise RunError(f"cannot write into {run.folder}: {error.strerror or error}") from error

        self._runtime.watchdog.expect("writing particleflow's files")
        self._runtime.from_chief(guarded)

    def predict(self, run: Run, sample: Sample, output: Path) -> dict[str, float | None]:
        """Write what the model now predicts for a sample's test events, and return the physics metrics."""
        from tf_examples.tasks.definition import Context
        from tf_examples.tasks.particle_flow.definition import DEFINITION

        recipe = run.recipe.with_changes(sample.prediction_fields())
        metadata = DEFINITION.load_metadata(recipe, Context(self._runtime.cache_dir, training=False))
        predictor = DEFINITION.create_predictor(recipe, metadata, run.model)
        output.mkdir(parents=True, exist_ok=True)
        try:
            return predictor.predict_files(sample.folders(), output)["metrics"]
        except RunError as error:  # whether a run has diverged is for the training loop to say
            warn(f"no physics is measured in {sample.name} at step {run.step}: {error}")
            return {}


def require_physics_packages() -> None:
    """Stop now if a package is missing that the first validation would need."""
    import_extra("fastjet", "jets")
    import_extra("mplhep", "mlpf")


def draw_sample(sample: Sample, predictions: Path, recipe: Recipe, folder: Path, only: Sequence[str] = ("*",)) -> None:
    """Draw a sample's predictions, which are in the folder `predictions`. `only` names the plots."""
    from tf_examples.tasks.particle_flow.predictions_file import PREDICTIONS_FILE

    assert isinstance(recipe, ParticleFlowRecipe)
    draw_predictions([predictions / PREDICTIONS_FILE], recipe, folder, list(only), sample.measured_events)


def write_history(path: Path, values: Mapping[str, object]) -> None:
    """Write numbers as JSON, with null for any that is not finite."""

    def finite(value: object) -> object:
        if isinstance(value, Mapping):
            return {name: finite(inner) for name, inner in value.items()}
        return None if isinstance(value, float) and not math.isfinite(value) else value

    path.parent.mkdir(parents=True, exist_ok=True)
    write_json(path, {name: finite(value) for name, value in values.items()})
