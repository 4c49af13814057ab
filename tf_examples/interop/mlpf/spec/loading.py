"""What `--load` names: an experiment, one of its checkpoints, or particleflow's own weights."""

from __future__ import annotations

import contextlib
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tf_examples.config.recipe import Recipe
from tf_examples.config.stored import CONFIG_FILE
from tf_examples.engine.runtime import Runtime
from tf_examples.errors import UsageError, listing
from tf_examples.interop.mlpf import experiments
from tf_examples.interop.mlpf.spec.settings import COPY_IN_EXPERIMENT

# particleflow's name for the checkpoint of a step.
_THEIR_CHECKPOINT = re.compile(r"checkpoint-(?P<step>\d+)\.pth")
# What a run needs, besides a checkpoint, in order to go on.
_RECORDS = (CONFIG_FILE, "task.json", "trained_examples.npz")


@dataclass(frozen=True)
class Load:
    """The `path` of `--load`, and the `experiment` of this suite that it is or belongs to, if any."""

    path: Path
    experiment: Path | None

    @staticmethod
    def find(text: str) -> Load:
        """Find what `--load` names. `checkpoint-N.pth` in an experiment stands for its checkpoint of step N."""
        path = Path(text).expanduser()
        experiment = experiments.experiment_of(path, COPY_IN_EXPERIMENT)
        their_name = _THEIR_CHECKPOINT.fullmatch(path.name)
        if experiment and their_name:
            path = path.with_name(f"step-{int(their_name['step']):08d}.safetensors")
        if not path.exists():
            advice = f". The experiment has:{listing(experiments.checkpoints_of(experiment))}" if experiment else ""
            raise UsageError(f"--load: {text} does not exist{advice}")
        return Load(path, experiment)

    @property
    def checkpoint(self) -> str | None:
        """What `--checkpoint` calls it, if it is one of an experiment's checkpoints."""
        return experiments.checkpoint_named(self.path) if self.experiment else None

    def as_first_weights(self) -> str:
        """Return what `model.weights` calls these weights, for a run that starts at step 0."""
        if self.experiment is None or self.checkpoint is None:
            return str(self.path)
        if self.path != experiments.checkpoints_of(self.experiment)[-1]:
            raise UsageError(f"--load: a new run starts from an experiment's last weights; give {self.experiment}")
        return str(self.experiment)


def require_whole_fit(recipe: Recipe) -> None:
    """Without `relaxed_load`, refuse first weights that leave a part of the model untrained."""
    from tf_examples.engine.setup.data import weights_errors_as_usage_errors
    from tf_examples.models import create_model
    from tf_examples.models.convert.load_report import load_report

    with weights_errors_as_usage_errors():
        model = create_model(recipe.model.name, weights=recipe.model.weights, **recipe.model.arguments)
    new_layers = list(load_report(model).new_layers)
    if new_layers:
        problem = f"--load: {recipe.model.weights} has no weights that fit these layers:{listing(new_layers)}"
        raise UsageError(f"{problem}\nTo train them anew, give `train` the setting --relaxed_load true")


@contextlib.contextmanager
def branched(load: Load, folder: Path, runtime: Runtime) -> Iterator[None]:
    """Copy a checkpoint into another folder, in which its run then goes on. If that is refused, the copy is removed."""
    copies = runtime.from_chief(lambda: _copy_run(load, folder))
    try:
        yield
    except UsageError as error:
        if runtime.strategy.is_chief and len(experiments.checkpoints_of(folder)) == 1:
            for copy in copies:
                Path(copy).unlink()
        advice = f"With --load {load.experiment} --relaxed_load true, a new run starts from its weights"
        error.args = (re.sub(r"Undo them, .*", f"Undo them. {advice}", str(error)),)
        raise


def _copy_run(load: Load, folder: Path) -> list[str]:
    assert load.experiment is not None
    # A job that was restarted finds its own run there, and goes on with that.
    if experiments.checkpoints_of(folder):
        return []
    records = [name for name in _RECORDS if (load.experiment / name).exists()]
    if any((folder / name).exists() for name in records):
        raise UsageError(f"--experiment-dir: {folder} has files that the run would replace; choose a new folder")
    checkpoint = folder / experiments.CHECKPOINTS_FOLDER / f"step-{experiments.step_of(load.path):08d}.safetensors"
    sources = {**{folder / name: load.experiment / name for name in records}, checkpoint: load.path}
    try:
        checkpoint.parent.mkdir(parents=True, exist_ok=True)
        for copy, source in sources.items():
            shutil.copyfile(source, copy)
    except OSError as error:
        raise UsageError(f"cannot copy {load.path} into {folder}: {error.strerror}") from error
    return [str(copy) for copy in sources]
