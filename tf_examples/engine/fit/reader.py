"""Cuts a source's passes into epochs as Keras does, and has all ranks agree on each batch."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tf_examples.console import say, warn
from tf_examples.distributed.strategies.base import Strategy
from tf_examples.engine.fit.batches import Batch, sent_by_chief
from tf_examples.engine.fit.sources import Source
from tf_examples.errors import UsageError


@dataclass
class Cursor:
    """A place in the data: the number of the pass, and how many of its batches have been used."""

    pass_number: int = 0
    position: int = 0


class Reader:
    """Reads a source for one rank.

    Every rank reads the whole of a stream and uses its own rows, which costs no traffic. Once the ranks are found to
    read different batches, as from an unseeded shuffle, rank 0 reads for all. Either way each example counts once.

    Args:
        source: The data.
        steps: The batches in an epoch. By default an epoch is one pass.
        strategy: Connects the ranks.

    Attributes:
        cursor: The place of the next batch.
    """

    def __init__(self, source: Source, steps: int | None, strategy: Strategy) -> None:
        self.source = source
        self.steps = steps
        self.cursor = Cursor()
        self._strategy = strategy
        self._batches: Iterator[Batch] | None = None
        self._next: Batch | None = None
        self._is_in_epoch = False
        self._chief_reads_for_all = False
        source.on_epoch_end()  # as Keras does, so a PyDataset that shuffles there starts out shuffled

    @property
    def steps_in_epoch(self) -> int | None:
        """The length of an epoch, where that is known."""
        return self.steps or self.source.length

    def resume(self, cursor: Cursor, epochs_done: int) -> None:
        """Start from `cursor`, and tell the data of the epochs that lie before it."""
        self.cursor = cursor
        for _ in range(epochs_done):
            self.source.on_epoch_begin()
            self.source.on_epoch_end()

    def example(self) -> Batch:
        """Return a batch to build the model with. Nothing is used up."""
        batch = self.peek()
        if batch is None and self.cursor.position:
            batch = next(self.source.read(self.cursor.pass_number, 0), None)
        if batch is None:
            raise UsageError("the data has no examples")
        return batch

    def step_limit(self, steps_taken: int) -> int:
        """Return the number of steps at which the present epoch ends, unless the data runs out before."""
        limit = self.steps or sys.maxsize
        if self.source.length:
            return min(limit, steps_taken + self.source.length - self.cursor.position)
        return limit

    def peek(self) -> Batch | None:
        """Return the next batch as this rank reads it, or None at the end of the pass."""
        if not self._is_in_epoch:
            self._is_in_epoch = True
            self.source.on_epoch_begin()
        if self._next is None and (self._strategy.is_chief or not self._chief_reads_for_all):
            self._batches = self._batches or self.source.read(self.cursor.pass_number, self.cursor.position)
            self._next = next(self._batches, None)
        return self._next

    def fingerprint(self) -> int | None:
        """Return what the ranks compare of their next batch. It is None at the end of the pass."""
        batch = self.peek()
        if batch is None:
            return None
        is_compared = self.source.may_differ_between_ranks and not self._chief_reads_for_all
        return batch.fingerprint() if is_compared and self._strategy.world.size > 1 else 0

    def take(self, fingerprints: Sequence[int | None]) -> Batch | None:
        """Use up the next batch, given each rank's `fingerprint`. All ranks get the same one, or None at the end."""
        if len(set(fingerprints)) > 1 and not self._chief_reads_for_all:
            self._chief_reads_for_all = True
            say("the ranks read different batches, as random data sets do, so rank 0 now reads for all of them")
        batch = self._next
        self._next = None
        if fingerprints[0] is None:
            return None
        self.cursor.position += 1
        return sent_by_chief(batch, self.source.specs, self._strategy) if self._chief_reads_for_all else batch

    def take_more_like(self, batch: Batch, count: int) -> list[Batch]:
        """In one process: use up the next `count` batches, or those of them that have the shapes of `batch`."""
        shapes = batch.shapes()
        batches: list[Batch] = []
        while len(batches) < count:
            following = self.peek()
            if following is None or following.shapes() != shapes:
                break
            batches.append(following)
            self.take([0])
        return batches

    def end_epoch(self, steps_taken: int, ran_out: bool) -> None:
        """With `steps`, the next epoch goes on in the same pass until that is used up. Without, it starts a new one."""
        is_used_up = ran_out or self.cursor.position == self.source.length
        if self.steps and is_used_up and steps_taken < self.steps:
            warn(f"the data ran out after {steps_taken} of the epoch's {self.steps} steps; use `.repeat()` to go on")
        if is_used_up or not self.steps:
            self.start_new_pass()
        self._end_epoch_of_source()

    def start_new_pass(self) -> None:
        """Go back to the start of the data."""
        self.cursor = Cursor(self.cursor.pass_number + 1)
        self._batches = None
        self._next = None

    def close(self) -> None:
        """Stop the data's threads and processes, which must not outlive the interpreter."""
        self._batches = None
        self._end_epoch_of_source()

    def _end_epoch_of_source(self) -> None:
        if self._is_in_epoch:
            self._is_in_epoch = False
            self.source.on_epoch_end()
