"""Decides which of two evaluations is the better one."""

from __future__ import annotations

import math
from collections.abc import Mapping

from tf_examples.callbacks.base import Best
from tf_examples.config.directions import is_minimized
from tf_examples.config.recipe import Recipe
from tf_examples.console import say
from tf_examples.engine.runtime import everywhere
from tf_examples.errors import UsageError, suggest


class BestTracker:
    """Keeps the best evaluation so far.

    Args:
        recipe: Its `best_metric` and `best_mode` choose the metric and may set its direction.
        lower_is_better: The directions that the task and the user's Keras metrics declare.

    Attributes:
        best: The best so far. A resumed run sets it from its best checkpoint.
    """

    def __init__(self, recipe: Recipe, lower_is_better: Mapping[str, bool]) -> None:
        self.best: Best | None = None
        self._recipe = recipe
        self._declared = lower_is_better
        self._has_explained_fallback = False

    def needs_trial_evaluation(self) -> bool:
        """Return whether only an evaluation can tell if the recipe's `best_metric` exists."""
        metric = self._recipe.best_metric
        return metric is not None and metric != "loss" and metric not in self._declared

    def improves(self, metrics: Mapping[str, float], step: int) -> bool:
        """Take an evaluation, and return whether it is the new best."""
        metric = self.choose_metric(metrics)
        value = metrics[metric]
        if not math.isfinite(value):
            return False
        if self.best and self.best.metric == metric:
            is_better = value < self.best.value if self._is_minimized(metric) else value > self.best.value
            if not is_better:
                return False
        self.best = Best(metric, value, step)
        return True

    def choose_metric(self, metrics: Mapping[str, float]) -> str:
        """Return the one of an evaluation's metrics that decides. One that is absent or has no direction is refused."""
        metric = self._recipe.best_metric or next(iter(metrics))
        if metric not in metrics:
            raise everywhere(UsageError(f"best_metric={metric} is not measured; {suggest(metric, metrics)}"))
        if self._is_minimized(metric) is not None:
            return metric
        remedy = "declare it in the task's `lower_is_better`, or set best_mode to min or max"
        if self._recipe.best_metric:
            raise everywhere(UsageError(f"best_metric={metric}: is a lower or a higher value better? Please {remedy}"))
        if not self._has_explained_fallback:
            say(f"the best checkpoint is chosen by loss, since {metric} has no direction; to use it, {remedy}")
            self._has_explained_fallback = True
        return "loss"

    def _is_minimized(self, metric: str) -> bool | None:
        if self._recipe.best_mode:
            return self._recipe.best_mode == "min"
        return is_minimized(metric, self._declared)
