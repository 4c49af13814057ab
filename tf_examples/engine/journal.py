"""Reports a run's numbers: on the console, in `metrics.jsonl` and to TensorBoard."""

from __future__ import annotations

import collections
import json
import math
import socket
import time
from collections.abc import Mapping
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from tf_examples.console import progress_bar, say, shows_bars
from tf_examples.engine.run_folder import RunFolder
from tf_examples.engine.step import Outcome
from tf_examples.files import write_text
from tf_examples.runs import read_curves


class Journal:
    """Only rank 0 has a `folder`, and writes."""

    def __init__(self, folder: RunFolder | None, first_step: int, total_steps: int) -> None:
        self._folder, self._total_steps = folder, total_steps
        self._bar = progress_bar(total_steps, "training", "step", first_step)
        self._examples, self._seconds = 0, 0.0
        self._losses: dict[str, list[float]] = collections.defaultdict(list)
        self._events = {}
        self._logged_evaluation = first_step if folder and _drop_after(folder, first_step) else None
        if folder:
            self._events = {split: _EventFile(folder.events / split, first_step) for split in ("train", "eval")}

    def count(self, outcome: Outcome, examples: int, seconds: float) -> None:
        self._examples += examples
        self._seconds += seconds
        if outcome.applied:
            terms = outcome.losses if len(outcome.losses) > 1 else {}
            values = {f"loss/{name}": value for name, value in terms.items()}
            for name, value in {
                "loss": sum(outcome.losses.values()),
                **values,
                "gradient_norm": outcome.gradient_norm,
            }.items():
                self._losses[name].append(value)
        self._bar.update()

    def log_training(self, step: int, extras: Mapping[str, float]) -> None:
        """The means since the last call."""
        values = {name: sum(values) / len(values) for name, values in self._losses.items()}
        speed = self._examples / self._seconds
        self._losses.clear()
        self._examples, self._seconds = 0, 0.0
        self._write("train", step, {**values, **extras, "examples_per_second": speed})
        line = f"loss {values.get('loss', math.nan):.4f}  rate {extras['learning_rate']:.3g}  {speed:,.1f} examples/s"
        if extras.get("skipped_steps"):
            line += f"  {extras['skipped_steps']} skipped"
        if shows_bars():
            self._bar.set_postfix_str(line, refresh=False)
        else:
            say(f"step {step}/{self._total_steps}  {line}")

    def log_evaluation(self, step: int, metrics: Mapping[str, float]) -> None:
        if step != self._logged_evaluation:
            self._write("eval", step, metrics)
        say(f"step {step}  evaluation: {describe(metrics)}")

    def close(self) -> None:
        self._bar.close()

    def _write(self, split: str, step: int, values: Mapping[str, float]) -> None:
        if self._folder:
            with self._folder.metrics.open("a", encoding="utf-8") as file:
                file.write(
                    json.dumps({"step": step, "split": split, "time": round(time.time(), 3), **json_safe(values)})
                    + "\n"
                )
            summary = Summary(value=[Summary.Value(tag=name, simple_value=value) for name, value in values.items()])
            self._events[split].add(Event(step=step, summary=summary))


class _EventFile:
    """Written in line, unlike TensorFlow's writers, so that a full disk is an error here and not on another thread."""

    def __init__(self, folder: Path, first_step: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._path = folder / f"events.out.tfevents.{time.time():.6f}.{socket.gethostname()}"
        self.add(Event(file_version="brain.Event:2"))
        # Tells TensorBoard to forget the steps that a killed run took after its last checkpoint.
        self.add(Event(step=first_step + 1, session_log=SessionLog(status=SessionLog.START)))

    def add(self, event: Event) -> None:
        event.wall_time = time.time()
        with self._path.open("ab") as file:
            RecordWriter(file).write(event.SerializeToString())


def describe(metrics: Mapping[str, float]) -> str:
    """Without the details, such as `dice/liver`."""
    return "  ".join(f"{name} {value:.4f}" for name, value in metrics.items() if "/" not in name)


def json_safe(values: Mapping[str, float]) -> dict[str, float | None]:
    """JSON has no NaN."""
    return {name: value if math.isfinite(value) else None for name, value in values.items()}


def _drop_after(folder: RunFolder, step: int) -> bool:
    """Remove what a killed run logged after its checkpoint at `step`. Returns whether `step` was evaluated."""
    kept = [record for record in read_curves(folder.path) if record["step"] <= step]
    write_text(folder.metrics, "".join(json.dumps(record) + "\n" for record in kept))
    return any((record["step"], record["split"]) == (step, "eval") for record in kept)
