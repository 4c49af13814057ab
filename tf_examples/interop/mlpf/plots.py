"""`tf-examples mlpf plots`"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tf_examples.cli.flags import FlagValues
from tf_examples.config.options import Options
from tf_examples.console import say
from tf_examples.data.source import Arrays
from tf_examples.errors import UsageError, suggest
from tf_examples.interop.flags import Flag, flag_value
from tf_examples.interop.mlpf import common
from tf_examples.jobs import Job, start_job
from tf_examples.runs import read_curves
from tf_examples.tasks.particle_flow.config import ParticleFlowRecipe

if TYPE_CHECKING:
    from tf_examples.tasks.particle_flow.plots.caption import Caption

FLAGS = (
    common.TRAIN_DIR,
    Flag("predictions", str, None, "Draw this file of `predict`, or those below this folder, and not the run's own."),
    Flag("only", str, "*", "The plots to draw, with commas between them. A name may hold *, as in jet_*."),
    Flag("nevents", int, None, "The most events to draw of each sample. Default: the run's physics_events."),
    Flag("max-files", int, None, "The most files to read of each sample."),
)

# Where `evaluate` and today's job line put their predictions.
_PREDICTION_FOLDERS = ("evaluation", "preds*")
_LOSSES = "losses"
_DEFAULT_EVENTS = ParticleFlowRecipe.model_fields["physics_events"].default
_PREDICTED_AT_ONCE = 256


def run(flags: FlagValues) -> dict[str, Any]:
    """Draw a run's loss curves, and the physics of its predictions or else of its evaluation split."""
    for name in ("nevents", "max-files"):
        if flag_value(flags, name) is not None and flag_value(flags, name) < 1:
            raise UsageError(f"--{name} should be at least 1")
    folder = common.experiment_folder(flags)
    samples = _prediction_files(folder, flags.predictions)
    job = start_job(Options(model_dir=str(folder), device="cpu" if samples else "auto"), from_run=True, alone=True)
    recipe = job.recipe
    if not isinstance(recipe, ParticleFlowRecipe):
        raise UsageError(f"--train-dir: {folder} holds a run of {recipe.family}, not of mlpf")
    from tf_examples.tasks.particle_flow.plots.losses import draw_losses

    wanted = [pattern.strip() for pattern in flags.only.split(",")]
    only = [pattern for pattern in wanted if pattern != _LOSSES]
    limit = flags.nevents or recipe.physics_events or _DEFAULT_EVENTS
    files: list[Path] = []
    if only:
        for paths in samples:
            chosen = paths[: flag_value(flags, "max-files")]
            files += draw_predictions(chosen, recipe, paths[0].parent / "plots", only, limit)
        if not samples:
            files += _draw_evaluation_split(job, folder / "pictures", only, limit)
    if {"*", _LOSSES} & set(wanted):
        curves = {split: read_curves(folder, split) for split in ("train", "eval")}
        files += draw_losses(curves, recipe.model.name, folder / "pictures" / _LOSSES)
    return {"files": sorted(str(path) for path in files)}


def draw_predictions(
    paths: list[Path], recipe: ParticleFlowRecipe, folder: Path, only: list[str], limit: int | None = None
) -> list[Path]:
    """Draw one sample's files of predictions into a folder, and return the files of the plots.

    Args:
        paths: Files that `predict` wrote.
        recipe: Says what the events are, if the files are of a release that did not record that.
        folder: It is made if need be.
        only: Patterns for the names of the plots, such as `jet_*`.
        limit: The most events to draw. None draws all.
    """
    from tf_examples.tasks.particle_flow.predictions_file import read_predictions

    caption = _caption_of(paths[0], recipe)
    for path in paths[1:]:
        if _caption_of(path, recipe) != caption:
            raise UsageError(f"{paths[0]} and {path} hold different samples; name one of them with --predictions")
    events = itertools.chain.from_iterable(map(read_predictions, paths))
    return _draw(events, limit, caption, folder, only)


def _prediction_files(folder: Path, named: str | None) -> list[list[Path]]:
    """The files of each sample, which are those of one folder."""
    if named is None:
        found = [path for name in _PREDICTION_FOLDERS for path in folder.glob(f"{name}/**/*.parquet")]
    else:
        place = Path(named).expanduser()
        found = [place] if place.is_file() else list(place.rglob("*.parquet"))
        if not found:
            raise UsageError(f"--predictions: there is no parquet file at {place}")
    by_folder: dict[Path, list[Path]] = {}
    for path in sorted(found):
        by_folder.setdefault(path.parent, []).append(path)
    return list(by_folder.values())


def _caption_of(path: Path, recipe: ParticleFlowRecipe) -> Caption:
    from tf_examples.models.physics.schemas import SCHEMAS
    from tf_examples.tasks.particle_flow.data import schema_of
    from tf_examples.tasks.particle_flow.events.jets import JetDefinition
    from tf_examples.tasks.particle_flow.events.source import Sample
    from tf_examples.tasks.particle_flow.plots.caption import Caption
    from tf_examples.tasks.particle_flow.predictions_file import read_notes
    from tf_examples.tasks.particle_flow.scoring import jet_definition

    notes = read_notes(path)
    if not notes:
        sample = Sample((path.resolve().parent.name,), version=1)
        return Caption(schema_of(recipe), sample.names, jet_definition(recipe, schema_of(recipe), sample))
    if notes["schema"] not in SCHEMAS:
        raise UsageError(f"{path} has events of the schema {notes['schema']}; {suggest(notes['schema'], SCHEMAS)}")
    return Caption(SCHEMAS[notes["schema"]], tuple(notes["samples"]), JetDefinition(**notes["jets"]))


def _draw_evaluation_split(job: Job, folder: Path, only: list[str], limit: int) -> list[Path]:
    """A run of plain `train` keeps no predictions, so they are made again, of the events that it was scored on."""
    from tf_examples.inference.loading import load_with_data
    from tf_examples.tasks.particle_flow.events.source import read_events, sample_of
    from tf_examples.tasks.particle_flow.plots.caption import Caption
    from tf_examples.tasks.particle_flow.predictions_file import predicted_arrays
    from tf_examples.tasks.particle_flow.scoring import jet_definition

    loaded = load_with_data(job.recipe, job.user, job.settings, job.runtime)
    recipe = loaded.data.recipe
    assert isinstance(recipe, ParticleFlowRecipe)
    metadata = loaded.data.data.metadata
    split = loaded.data.eval_split
    predictor = loaded.data.definition.create_predictor(recipe, metadata, loaded.built.model)
    count = min(limit, len(split))
    say(f"predicting {count:,} evaluation events with the weights of step {loaded.step}")

    def predicted() -> Iterator[Arrays]:
        for start in range(0, count, _PREDICTED_AT_ONCE):
            events = read_events(split, np.arange(start, min(start + _PREDICTED_AT_ONCE, count)))
            for event, row in zip(events, predictor.predict([event["X"] for event in events]), strict=True):
                yield event | predicted_arrays(row["particles"]["pred"])

    sample = sample_of(split)
    caption = Caption(metadata.schema, sample.names, jet_definition(recipe, metadata.schema, sample))
    return _draw(predicted(), limit, caption, folder, only)


def _draw(events: Iterator[Arrays], limit: int | None, caption: Caption, folder: Path, only: list[str]) -> list[Path]:
    from tf_examples.tasks.particle_flow.comparison import compare
    from tf_examples.tasks.particle_flow.plots import draw_plots

    # Only the type of an element is drawn, and the other columns would take most of the memory.
    drawn = [event | {"X": event["X"][:, :1].copy()} for event in itertools.islice(events, limit)]
    if not drawn:
        raise UsageError(f"the predictions of {', '.join(caption.samples)} hold no events")
    if next(events, None) is not None:
        say(f"drawing the first {len(drawn):,} events of {', '.join(caption.samples)}; see --nevents")
    return draw_plots(compare(drawn, caption.jets), caption, folder, only)
