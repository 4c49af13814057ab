"""Keeps the ranks in step around the user's own code: callbacks, and the reading of data."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from tf_examples.engine.runtime import Runtime, everywhere
from tf_examples.errors import RunError, UsageError

T = TypeVar("T")


class Ranks:
    """The ranks meet before each step. An exception on one of them waits for that meeting, and then ends them all."""

    def __init__(self, runtime: Runtime) -> None:
        self._strategy = runtime.strategy
        self.is_alone = runtime.strategy.world.size == 1
        self._failure: Exception | None = None

    def attempt(self, work: Callable[..., T], *arguments: Any) -> T | None:
        """Call `work`, which holds no collective. If it raises, or an earlier call did, return None."""
        if self.is_alone:
            return work(*arguments)
        if self._failure is None:
            try:
                return work(*arguments)
            except Exception as error:
                self._failure = error
        return None

    def meet(self, message: Any = None) -> list[Any]:
        """Return every rank's `message`, which is JSON values, in rank order. Raise if any rank has failed."""
        if self.is_alone:
            return [message]
        failure = self._failure
        report = None
        if failure is not None:
            report = {"is_usage": isinstance(failure, UsageError), "text": f"{type(failure).__name__}: {failure}"}
        arrivals = self._strategy.exchange({"failure": report, "message": message})
        reports = [arrival["failure"] for arrival in arrivals]
        if isinstance(failure, UsageError) and all(other == report for other in reports):
            raise everywhere(failure)
        if failure is not None:
            raise failure
        for rank, other in enumerate(reports):
            if other:
                kind = UsageError if other["is_usage"] else RunError
                raise everywhere(kind(f"rank {rank}: {other['text']}"))
        return [arrival["message"] for arrival in arrivals]

    def together(self, work: Callable[[], T]) -> T:
        """Call `work` on every rank, and meet."""
        result: Any = self.attempt(work)
        self.meet()
        return result
