"""`tf-examples mlpf plots`"""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

from tf_examples.cli.flags import FlagValues
from tf_examples.config.options import Options
from tf_examples.console import say
from tf_examples.errors import UsageError
from tf_examples.interop.flags import Flag
from tf_examples.interop.mlpf import common
from tf_examples.jobs import start_job
from tf_examples.runs import read_curves
from tf_examples.tasks.particle_flow.config import ParticleFlowRecipe
from tf_examples.tasks.shared.figures import figure

FLAGS = (common.TRAIN_DIR, Flag("max-files", int, None, "No effect: each data set is one file."))

_PANEL_ROWS = 2


def run(flags: FlagValues) -> dict[str, Any]:
    """Draw an experiment's loss curves, and the physics of the predictions that `evaluate` wrote."""
    folder = common.experiment_folder(flags)
    recipe = start_job(Options(model_dir=str(folder), device="cpu"), from_run=True).recipe
    if not isinstance(recipe, ParticleFlowRecipe):
        raise UsageError(f"--train-dir: {folder} holds a run of {recipe.family}, not of mlpf")
    _plot_losses(folder)
    _plot_predictions(folder, recipe)
    return {"files": sorted(str(path) for path in folder.rglob("*.png"))}


def _plot_losses(folder: Path) -> None:
    """Draw a panel for the loss and for each of its terms."""
    curves = {split: read_curves(folder, split) for split in ("train", "eval")}
    terms: list[str] = []
    for record in curves["train"]:
        terms += [key for key in record if key.split("/")[0] == "loss" and key not in terms]

    columns = max(1, math.ceil(len(terms) / _PANEL_ROWS))
    with figure(folder / "pictures" / "losses.png", _PANEL_ROWS, columns) as panels:
        for term, panel in zip(terms, panels, strict=False):
            for split, records in curves.items():
                # A logarithmic axis has no place for 0.
                shown = [record for record in records if record.get(term)]
                panel.plot([record["step"] for record in shown], [record[term] for record in shown], ".-", label=split)
            panel.set(title=term, xlabel="step", yscale="log")
        panels[0].legend()


def _plot_predictions(folder: Path, recipe: ParticleFlowRecipe) -> None:
    from tf_examples.tasks.particle_flow.data import schema_of
    from tf_examples.tasks.particle_flow.metrics import compare
    from tf_examples.tasks.particle_flow.plots import plot_physics
    from tf_examples.tasks.particle_flow.predictions_file import PREDICTIONS_FILE, read_predictions

    paths = sorted(folder.glob(f"evaluation/*/{PREDICTIONS_FILE}"))
    if not paths:
        say("there are no predictions to draw; `tf-examples mlpf evaluate` writes them")
    for path in paths:
        comparisons = compare(read_predictions(path), recipe.jet_algorithm, recipe.least_jet_pt)
        plot_physics(comparisons, schema_of(recipe).classes, path.parent / "plots")
