"""Lets the device run ahead of the host, and decides when the host waits for it."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tf_examples.callbacks.base import Callback
from tf_examples.engine.step.results import StepResult
from tf_examples.engine.step.trainer import Trainer
from tf_examples.errors import UsageError

# Ranks hear of each other's signals only when they wait, so they do that about this often, whatever else is due.
_SECONDS_BETWEEN_VOTES = 5.0
# A run that has diverged is noticed within so many steps, however rarely it logs.
_MOST_STEPS_AHEAD = 1000
# Python's work for a call is a large share of a step that is shorter than this.
_SHORT_STEP_SECONDS = 0.01
_SHORT_STEPS_PER_CALL = 8
# Tracing the call that takes several steps pays off only if there are this many left.
_FEWEST_STEPS_TO_GROUP = 5000


class Votes(NamedTuple):
    """Wishes that the ranks exchange when they wait, so that all act on them at the same step."""

    stop: bool = False
    save: bool = False


def check_steps_per_execution(trainer: Trainer, callbacks: Sequence[Callback]) -> None:
    """Refuse a `steps_per_execution` that no call could have, since a call never reaches past a wait."""
    count = trainer.recipe.steps_per_execution or 1
    if count > 1 and any(callback.watches_steps for callback in callbacks):
        raise UsageError("steps_per_execution cannot be above 1 with --profile_steps or a callback's batch hook")
    intervals = {
        "log_steps": trainer.plan.log_steps,
        "eval_steps": trainer.plan.eval_steps,
        "checkpoint_steps": trainer.recipe.checkpoint_steps,
    }
    for name, interval in intervals.items():
        if interval and interval < count:
            raise UsageError(
                f"steps_per_execution={count}, but the run waits every {interval} step(s); lower it, or raise {name}"
            )


class Pacer:
    """Sends a trainer's steps in stretches, and waits once at the end of each. All ranks wait at the same steps.

    Args:
        trainer: Takes the steps.
        step_by_step: Whether every stretch is one step, as a callback with a batch hook needs it.
        own_votes: Returns this rank's wishes.
        on_sent: Is told how many steps each call has sent.

    Attributes:
        votes: What any rank wished at the end of the latest stretch.
        step_seconds: The mean time of that stretch's steps on rank 0.
        steps_per_call: How many steps go to the device in one call, where a stretch has that many left.
    """

    def __init__(
        self,
        trainer: Trainer,
        step_by_step: bool,
        own_votes: Callable[[], Votes] = Votes,
        on_sent: Callable[[int], None] = lambda steps: None,
    ) -> None:
        self.votes = Votes()
        self.step_seconds = math.inf
        self.steps_per_call = trainer.recipe.steps_per_execution or 1
        self._trainer = trainer
        self._step_by_step = step_by_step or not trainer.runs_ahead
        self._own_votes = own_votes
        self._on_sent = on_sent
        self._strategy = trainer.runtime.strategy

    def next_result(self, steps_until_due: int) -> StepResult:
        """Return the result of the next step, and count it.

        Args:
            steps_until_due: How far the device may run ahead, this step included.
        """
        if not self._trainer.results:
            self._take_stretch(self._stretch_length(steps_until_due))
        return self._trainer.results.count_next()

    def steps_in(self, seconds: float) -> int:
        """Return about how many steps take so long, as whole calls. It is the same on every rank."""
        calls = int(seconds / (self.step_seconds * self.steps_per_call))
        return calls * self.steps_per_call or 1

    def _stretch_length(self, steps_until_due: int) -> int:
        # The first step compiles, and is timed apart.
        if self._step_by_step or self.step_seconds == math.inf:
            return 1
        steps = min(steps_until_due, _MOST_STEPS_AHEAD)
        if self._strategy.world.size > 1:
            steps = min(steps, max(self.steps_per_call, self.steps_in(_SECONDS_BETWEEN_VOTES)))
        first = self._trainer.steps_sent
        return next((ahead for ahead in range(1, steps) if self._trainer.thaws_at(first + ahead)), steps)

    def _take_stretch(self, steps: int) -> None:
        trainer = self._trainer
        started = time.perf_counter()
        sent = 0
        while sent < steps:
            count = self.steps_per_call if steps - sent >= self.steps_per_call else 1
            trainer.send_steps(count)
            self._on_sent(count)
            sent += count
            # A process that is alone has nobody to agree with.
            if self._strategy.world.size == 1 and any(self._own_votes()):
                break
        trainer.results.wait()

        own = {"votes": self._own_votes(), "seconds": (time.perf_counter() - started) / sent}
        everyones = self._strategy.exchange(own)
        all_votes = [Votes(*theirs["votes"]) for theirs in everyones]
        self.votes = Votes(stop=any(votes.stop for votes in all_votes), save=any(votes.save for votes in all_votes))
        self.step_seconds = everyones[0]["seconds"]
        if self._grouping_pays():
            self.steps_per_call = _SHORT_STEPS_PER_CALL

    def _grouping_pays(self) -> bool:
        trainer = self._trainer
        # A run that must repeat bit for bit cannot let the clock choose its graphs.
        if self._step_by_step or trainer.recipe.steps_per_execution or trainer.runtime.deterministic:
            return False
        steps_left = trainer.plan.total_steps - trainer.steps_sent
        return self.step_seconds < _SHORT_STEP_SECONDS and steps_left >= _FEWEST_STEPS_TO_GROUP
