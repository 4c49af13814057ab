"""The weights, history, plots and TensorBoard curves that version 1.6 writes after each epoch."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tf_examples.callbacks.base import Logs, Run
from tf_examples.engine.runtime import Runtime
from tf_examples.files import require_space, written_aside
from tf_examples.interop.mlpf import experiments
from tf_examples.interop.mlpf.configuration import MOMENTUM_TERMS, validation_sample
from tf_examples.interop.mlpf.parameters import Parameters
from tf_examples.interop.mlpf.records import Recorder, draw_sample, write_history
from tf_examples.interop.mlpf.samples import Sample

if TYPE_CHECKING:
    import keras
    from tensorboard.compat.proto.summary_pb2 import Summary

    from tf_examples.loggers.tensorboard import EventFile

_VALIDATION = "val_"
_HISTOGRAM_BINS = 30
# Room for a float32 weight and its share of HDF5's headers.
_BYTES_FOR_EACH_WEIGHT = 5
_VALIDATION_PLOTS = ("jet_pt", "jet_response", "met", "met_response")


@dataclass(frozen=True)
class EpochSettings:
    """What is written after an epoch.

    Attributes:
        saves_weights: Whether `weights/` gets a file.
        validation: The sample in which the physics is measured, if it is.
        physics_epochs: The epochs between two such measurements.
        histogram_epochs: The epochs between two histograms of the weights, or 0 for none.
        dumps_history: Whether `logs/history` gets the epoch's numbers too.
    """

    saves_weights: bool
    validation: Sample | None
    physics_epochs: int
    histogram_epochs: int
    dumps_history: bool

    @staticmethod
    def of(file: Parameters) -> EpochSettings:
        """Read the settings from a configuration."""
        physics_epochs = file.get("callbacks.plot_freq", 1, kind=int)
        validates = physics_epochs > 0 and file.get("do_validation_callback", True, kind=bool)
        return EpochSettings(
            saves_weights=file.get("do_checkpoint_callback", True, kind=bool),
            validation=validation_sample(file) if validates else None,
            physics_epochs=physics_epochs,
            histogram_epochs=file.get("callbacks.tensorboard.hist_freq", 0, kind=int),
            dumps_history=file.get("callbacks.tensorboard.dump_history", False, kind=bool),
        )


class EpochFiles(Recorder):
    """Writes `weights/`, `history/` and `logs/`, under particleflow's names.

    Args:
        runtime: The started job.
        copies: The text to write under each name in the run folder.
        settings: What is written.
    """

    def __init__(self, runtime: Runtime, copies: Mapping[str, str], settings: EpochSettings) -> None:
        super().__init__(runtime, copies)
        self._settings = settings
        self._event_files: dict[str, EventFile] = {}

    def on_evaluation(self, run: Run, metrics: Logs) -> None:
        """A run that was stopped in an epoch's evaluation makes up for it when it resumes, without training losses."""
        epoch, further_steps = divmod(run.step, run.steps_per_epoch)
        if run.step != run.first_step or further_steps:
            return
        logs = {_VALIDATION + name: value for name, value in metrics.items()}

        def write_if_missing() -> None:
            if not experiments.history_path(run.folder, int(epoch)).exists():
                self._write(run, int(epoch), logs)

        self.on_chief(run, write_if_missing)

    def on_epoch_end(self, run: Run, epoch: int, logs: Logs) -> None:
        self.on_chief(run, lambda: self._write(run, epoch + 1, logs))

    def _write(self, run: Run, epoch: int, logs: Logs) -> None:
        settings = self._settings
        history: dict[str, Any] = _losses(run, logs)
        if settings.saves_weights and "val_loss" in history:
            _save_weights(run, epoch, history["val_loss"])
        if settings.validation and epoch % settings.physics_epochs == 0:
            history |= self._measure_physics(run, epoch, settings.validation)
        if "learning_rate" in logs:
            history["learning_rate"] = logs["learning_rate"]
        self._write_events(run, epoch, history)
        # In `logs`, particleflow counts the epochs from 0.
        if settings.dumps_history:
            write_history(experiments.history_path(run.folder / "logs", epoch - 1), {**history, "time": time.time()})
        write_history(experiments.history_path(run.folder, epoch), history)

    def _measure_physics(self, run: Run, epoch: int, sample: Sample) -> dict[str, float | None]:
        from tf_examples.tasks.particle_flow.metrics import V1_6_NAMES
        from tf_examples.tasks.particle_flow.predictions_file import PREDICTIONS_FILE

        folder = run.folder / experiments.HISTORY_FOLDER / f"epoch_{epoch}"
        metrics = self.predict(run, sample, folder)
        if metrics:
            draw_sample(sample, folder, run.recipe, folder, _VALIDATION_PLOTS)
        (folder / PREDICTIONS_FILE).unlink(missing_ok=True)
        return {name: metrics.get(name) for name in V1_6_NAMES}

    def _write_events(self, run: Run, epoch: int, history: Mapping[str, float | None]) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.compat.proto.summary_pb2 import Summary

        from tf_examples.loggers.tensorboard import EventFile

        summaries = {"train": Summary(), "validation": Summary()}
        for name, value in history.items():
            if value is not None:
                split = "validation" if name.startswith(_VALIDATION) else "train"
                summaries[split].value.add(tag=f"epoch_{name.removeprefix(_VALIDATION)}", simple_value=value)
        if self._settings.histogram_epochs > 0 and (epoch - 1) % self._settings.histogram_epochs == 0:
            _add_histograms(summaries["train"], run.model)
        for split, summary in summaries.items():
            if split not in self._event_files:
                # TensorBoard keeps what an earlier start of this run wrote up to the given step.
                self._event_files[split] = EventFile(run.folder / "logs" / split, epoch - 2)
            self._event_files[split].add(Event(step=epoch - 1, summary=summary))


def _losses(run: Run, logs: Logs) -> dict[str, float]:
    """Return the loss and its terms as Keras logs them for particleflow, which is before their coefficients."""
    loss = run.recipe.model_dump()["loss"]
    terms = {
        "cls": ("cls_loss", loss["class_weight"]),
        "charge": ("charge_loss", loss["charge_weight"]),
        **{term: (f"{term}_loss", loss[term]["weight"]) for term in MOMENTUM_TERMS},
        "event": ("pt_e_eta_phi_loss", loss["event_weight"]),
        "met": ("met_loss", loss["met"]["weight"] if loss["met"] else 0),
    }
    losses = {}
    for prefix in ("", _VALIDATION):
        if f"{prefix}loss" in logs:
            losses[f"{prefix}loss"] = logs[f"{prefix}loss"]
        for term, (name, coefficient) in terms.items():
            if coefficient and f"{prefix}loss/{term}" in logs:
                losses[prefix + name] = logs[f"{prefix}loss/{term}"] / coefficient
    return losses


def _save_weights(run: Run, epoch: int, loss: float) -> None:
    from tf_examples.models.private_keras import save_hdf5_weights

    path = experiments.weights_path(run.folder, epoch, loss)
    path.parent.mkdir(exist_ok=True)
    with written_aside(path) as scratch:
        require_space(scratch, _BYTES_FOR_EACH_WEIGHT * run.model.count_params() + (1 << 20))
        save_hdf5_weights(run.model, scratch)
    # A run that was killed repeats the epochs since its last checkpoint, and `weights-01-*` must name one file.
    for other in experiments.saved_weights(run.folder):
        if other.epoch == epoch and other.path != path:
            other.path.unlink()


def _add_histograms(summary: Summary, model: keras.Model) -> None:
    for weight in model.weights:
        values = np.asarray(weight.numpy(), np.float64)
        values = values[np.isfinite(values)]
        counts, edges = np.histogram(values, _HISTOGRAM_BINS)
        histogram = summary.value.add(tag=weight.path).histo
        histogram.min = edges[0]
        histogram.max = edges[-1]
        histogram.num = values.size
        histogram.bucket_limit.extend(edges[1:])
        histogram.bucket.extend(counts)
