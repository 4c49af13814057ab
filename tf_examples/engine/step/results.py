"""What steps did, from the moment that they are given to the device until the host has counted them."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from tf_examples.engine.step.graphs import Report
from tf_examples.engine.step.state import Progress, State
from tf_examples.engine.step.update import Controls


@dataclass(frozen=True)
class StepResult:
    """What a step did. It is the same on every rank.

    Attributes:
        losses: Each term of the loss, over the global batch.
        gradient_norm: The norm of the gradient, before clipping. A model's own step does not tell it.
        learning_rate: The rate of the model's main part.
        examples: The size of the global batch.
        applied: False if the step was skipped because something was not finite.
        overflowed: Whether it was skipped only because the loss scale was too large.
        loss_scale: The loss scale of the next step.
        steady_steps: The steps applied since the loss scale last changed.
        metrics: What a model's own step logs besides its loss.
    """

    losses: dict[str, float]
    gradient_norm: float | None
    learning_rate: float
    examples: int
    applied: bool
    overflowed: bool = False
    loss_scale: float = 1.0
    steady_steps: int = 0
    metrics: dict[str, float] = dataclasses.field(default_factory=dict)

    @property
    def loss(self) -> float:
        """The sum of the terms."""
        return sum(self.losses.values())

    def count_in(self, progress: Progress) -> None:
        """Advance a run's counters by this step."""
        progress.step += 1
        progress.loss_scale = self.loss_scale
        progress.steady_steps = self.steady_steps
        if self.applied:
            progress.consecutive_non_finite_steps = 0
            return
        progress.skipped_steps += 1
        if not self.overflowed:
            progress.non_finite_steps += 1
            progress.consecutive_non_finite_steps += 1


class Results:
    """The steps by which the variables are ahead of `state.progress`. Another thread may take a `snapshot`."""

    def __init__(self, state: State) -> None:
        self._lock = threading.RLock()
        self._state = state
        self._arrived: collections.deque[StepResult] = collections.deque()
        self._reports: list[tf.Tensor] = []
        self._controls: list[Controls] = []
        self._read_report: Callable[[Sequence[float]], Report] | None = None
        # Whether variables have been written for a step that is not yet among these.
        self._is_torn = False

    def __len__(self) -> int:
        with self._lock:  # while another thread is in `wait`, a step may be in both
            return len(self._arrived) + len(self._controls)

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Return the context in which a step writes variables, and is then added."""
        with self._lock:
            self._is_torn = True
            yield
            self._is_torn = False

    def add(self, result: StepResult) -> None:
        """Add a step whose result the host already has."""
        self._arrived.append(result)

    def add_reports(
        self, reports: tf.Tensor, controls: Sequence[Controls], read_report: Callable[[Sequence[float]], Report]
    ) -> None:
        """Add steps that the device may still be working on. `reports` has a row for each of their `controls`."""
        self._reports.append(reports)
        self._controls += controls
        self._read_report = read_report

    def wait(self) -> None:
        """Wait until the device has taken every step. This is the one place where the host reads from it."""
        with self._lock:
            if not self._reports:
                return
            assert self._read_report is not None
            rows = tf.concat(self._reports, 0).numpy().tolist()
            for row, controls in zip(rows, self._controls, strict=True):
                self._arrived.append(self._result(self._read_report(row), controls))
            self._reports = []
            self._controls = []

    def count_next(self) -> StepResult:
        """Count the oldest step in `state.progress`, and return its result."""
        with self._lock:
            self.wait()
            result = self._arrived.popleft()
            result.count_in(self._state.progress)
            return result

    def snapshot(self) -> tuple[dict[str, np.ndarray], Progress] | None:
        """Return the variables' values and the counters that go with them, or None if this rank alone cannot."""
        with self._lock:
            if self._is_torn or self._state.is_sharded:
                return None
            self.wait()
            progress = dataclasses.replace(self._state.progress)
            for result in self._arrived:
                result.count_in(progress)
            return self._state.read(), progress

    def _result(self, report: Report, controls: Controls) -> StepResult:
        decision = report.decision
        has_own_schedule = self._state.parts[0].optimizer.has_own_schedule
        return StepResult(
            losses=report.losses,
            gradient_norm=decision.gradient_norm,
            learning_rate=report.own_rate if has_own_schedule else controls.rates[0],
            examples=controls.examples,
            applied=bool(decision.is_finite),
            overflowed=bool(decision.overflowed),
            loss_scale=decision.loss_scale.factor,
            steady_steps=int(decision.loss_scale.steady_steps),
        )
