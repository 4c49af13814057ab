"""Decides which examples are trained on and which are scored, so that none is both."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tf_examples.config.recipe import DataSection, Recipe
from tf_examples.console import warn
from tf_examples.data.duplicates import Identities, identify
from tf_examples.data.source import Source, Stream
from tf_examples.data.splits import choose_held_out
from tf_examples.engine.checkpoint.run_folder import DataRecord, describe_split
from tf_examples.errors import UsageError
from tf_examples.tasks.definition import TaskData

# The reasons under which a result counts examples.
ALSO_EVALUATED = "training examples that are also in the evaluation split"
TRAINED_ON = "evaluation examples that the model was trained on"
SCORED_ANYWAY = "trained examples that were scored all the same"


@dataclass(frozen=True)
class StoredRun:
    """What a run folder says of its data.

    Attributes:
        record: Its `task.json`.
        data_settings: The `data` section of its recipe.
        trained: The examples that it trained on. None if it is of format 1, or its examples could not be identified.
    """

    record: DataRecord
    data_settings: dict[str, Any]
    trained: Identities | None

    @property
    def split_settings(self) -> DataSection:
        """Those of `data_settings` that every task has."""
        known = DataSection.model_fields
        return DataSection(**{key: value for key, value in self.data_settings.items() if key in known})


@dataclass(frozen=True)
class Division:
    """The examples, divided by what they are used for.

    Attributes:
        train: What is trained on.
        eval: What is scored.
        selection: What the best checkpoint is chosen on, if that is not `eval`.
        whole_train: The training split before `selection` and the shared examples were taken out of it.
        trained: The identities of all that the model will have trained on, if they can be told.
        shared: How many examples of the evaluation split are also in `whole_train`. None if that cannot be told.
        skipped: How many examples were left out, by reason.
    """

    train: Source | Stream | None
    eval: Source | Stream
    selection: Source | None = None
    whole_train: Source | Stream | None = None
    trained: Identities | None = None
    shared: int | None = None
    skipped: dict[str, int] = field(default_factory=dict)


def divide_for_training(
    found: TaskData[Any], recipe: Recipe, resumed: StoredRun | None = None, inherited: Identities | None = None
) -> Division:
    """Hold out what is needed, and keep the examples that both splits have from being both trained on and scored.

    Args:
        found: The task's data, which has a training split.
        recipe: The run's recipe.
        resumed: The run that goes on, if any. It keeps its training examples when its evaluation data changes.
        inherited: What the first weights were trained on.
    """
    where = recipe.data
    source = found.train
    if not isinstance(source, Source):
        if found.eval is None:
            raise UsageError(
                "a part of a tf.data.Dataset, a PyDataset or a generator cannot be held out; pass eval_data too"
            )
        return Division(source, found.eval, whole_train=source)

    is_exempt = _is_exempt(found, where)
    identities = None if is_exempt else identify(source)
    # Equal examples are kept apart only by these.
    copies = _copies(identities, where)
    if found.eval is None:
        is_held = _held_out(source, copies, where)
        whole_indices = np.flatnonzero(~is_held)
        evaluation: Source | Stream = source.select(np.flatnonzero(is_held))
        eval_identities = identities.take(is_held) if identities else None
    else:
        whole_indices = np.arange(source.example_count())
        evaluation = found.eval
        eval_identities = identify(evaluation) if identities else None

    unshared_indices = _without_equals(whole_indices, copies, eval_identities)
    indices = unshared_indices
    selection_indices = np.zeros(0, np.int64)
    needs_selection = found.eval_is_test and bool(recipe.patience or recipe.best_metric) and where.selection_holdout > 0
    if needs_selection:
        indices, selection_indices = _split_off_selection(source, indices, copies, where)
    if resumed and identities and found.eval is not None:
        stored_indices = _as_trained(source, identities, resumed)
        if stored_indices is not None and not np.array_equal(stored_indices, indices):
            indices = stored_indices
            selection_indices = np.setdiff1d(unshared_indices, indices) if needs_selection else selection_indices[:0]

    division = Division(
        train=_part(source, indices),
        eval=evaluation,
        selection=source.select(selection_indices) if len(selection_indices) else None,
        whole_train=_part(source, whole_indices),
        trained=_with_inherited(identities.take(indices), inherited) if identities else None,
    )
    if not (identities and eval_identities and division.trained):
        return division

    left_out = len(whole_indices) - len(np.union1d(unshared_indices, indices))
    division = dataclasses.replace(
        division,
        shared=int(eval_identities.are_in(identities.take(whole_indices)).sum()),
        skipped={ALSO_EVALUATED: left_out} if left_out else {},
    )
    if identities.repeat_naturally:
        return division
    assert division.trained is not None
    may_leave_out = where.separate_duplicates and not where.score_trained
    return _without_trained(division, eval_identities.are_in(division.trained), may_leave_out)


def divide_for_evaluation(
    found: TaskData[Any], where: DataSection, run: StoredRun | None, recover: Callable[[], Identities | None]
) -> Division:
    """Choose what `evaluate` scores: the evaluation split or else all the data, without what the run trained on.

    Args:
        found: The task's data.
        where: The `data` section that named it.
        run: The run whose weights are scored. None for weights that come from no run.
        recover: Finds the trained examples of a run that has not stored them, where that is possible.
    """
    is_unsplit = found.eval is None
    scored = found.train if is_unsplit else found.eval
    assert scored is not None
    division = Division(None if is_unsplit else found.train, scored)
    if run is None:
        return division

    is_exempt = _is_exempt(found, where)
    identities = None if is_exempt else identify(scored)
    if is_unsplit and isinstance(scored, Source) and not where.score_trained:
        own_division = _runs_own_hold_out(scored, identities, run)
        if own_division:
            return own_division
    is_runs_own_split = describe_split(scored) == run.record.eval
    if is_exempt or run.data_settings.get("dataset") == "synthetic":
        return division
    if is_runs_own_split and not (identities and run.trained):
        return division

    trained = (run.trained or recover()) if identities else None
    if identities is None or trained is None:
        _refuse_changed_data(is_unsplit, where, run)
        warn("it cannot be told whether the run trained on some of these examples, so all of them are scored")
        return division
    if is_runs_own_split and trained.repeat_naturally:
        return division

    is_trained = identities.were_trained_on(trained)
    keeps_all = where.score_trained or (is_runs_own_split and not run.split_settings.separate_duplicates)
    # Naming the training data as --eval_data, or passing its arrays, asks for the score on it. A folder does not.
    is_deliberate = keeps_all or is_runs_own_split or not is_unsplit or not (where.dir or where.train)
    if is_trained.all() and not is_deliberate and not trained.repeat_naturally:
        raise UsageError(
            f"the run was trained on all {len(scored):,} examples of {where.dir or where.train}, so none is left to "
            "score; give other data, or --set data.score_trained=true for the score on the training examples"
        )
    return _without_trained(division, is_trained, may_leave_out=not keeps_all)


def _is_exempt(found: TaskData[Any], where: DataSection) -> bool:
    """Generated splits have seeds of their own, and image fitting is meant to score the pixels that it trains on."""
    return where.dataset == "synthetic" or found.train is found.eval


def _copies(identities: Identities | None, where: DataSection) -> Identities | None:
    """The identities, if equal examples are to be treated as copies of one."""
    if identities is None or identities.repeat_naturally or not where.separate_duplicates:
        return None
    return identities


def _held_out(source: Source, copies: Identities | None, where: DataSection) -> np.ndarray:
    hashes = copies.hashes if copies else None
    return choose_held_out(len(source), source.groups, hashes, where.holdout, where.split_seed, where.fold, where.folds)


def _part(source: Source, indices: np.ndarray) -> Source:
    """The whole of a source keeps its own fingerprint."""
    return source if len(indices) == source.example_count() else source.select(indices)


def _without_equals(indices: np.ndarray, copies: Identities | None, others: Identities | None) -> np.ndarray:
    """Those of `indices` whose examples are not among `others`, or all of them if that would leave none."""
    if copies is None or others is None:
        return indices
    is_shared = copies.take(indices).are_in(others)
    return indices if is_shared.all() else indices[~is_shared]


def _split_off_selection(
    source: Source, indices: np.ndarray, copies: Identities | None, where: DataSection
) -> tuple[np.ndarray, np.ndarray]:
    """The indices to train on, and those to choose the best checkpoint on."""
    groups = None if source.groups is None else source.groups[indices]
    group_count = len(indices) if groups is None else len(np.unique(groups))
    if group_count < 2:
        raise UsageError(
            "the training split is too small to hold a part out for choosing the best checkpoint; "
            "name a validation split with --eval_data, or --set data.selection_holdout=0"
        )
    hashes = copies.hashes[indices] if copies else None
    is_held = choose_held_out(len(indices), groups, hashes, where.selection_holdout, where.split_seed)
    held_identities = copies.take(indices[is_held]) if copies else None
    return _without_equals(indices[~is_held], copies, held_identities), indices[is_held]


def _as_trained(source: Source, identities: Identities, run: StoredRun) -> np.ndarray | None:
    """The indices that the run trained on, if `source` is still the data that it took them from."""
    if describe_split(source) == run.record.trained:
        return np.arange(source.example_count())
    if run.trained is None:
        return None
    indices = np.flatnonzero(identities.are_in(run.trained))
    return indices if len(indices) and describe_split(_part(source, indices)) == run.record.trained else None


def _with_inherited(trained: Identities, inherited: Identities | None) -> Identities:
    if inherited is None or inherited.repeat_naturally or trained.repeat_naturally:
        return trained
    only_inherited = inherited.hashes[~inherited.are_in(trained)]
    return Identities(np.concatenate([trained.hashes, only_inherited]))


def _without_trained(division: Division, is_trained: np.ndarray, may_leave_out: bool) -> Division:
    """Take the trained examples out of the evaluation split. If it has no others, they are what was asked for."""
    count = int(is_trained.sum())
    if not count:
        return division
    total = len(is_trained)
    if count == total or not may_leave_out:
        warn(f"{count:,} of the {total:,} scored examples are trained on, so the score says little about new data")
        return dataclasses.replace(division, skipped={**division.skipped, SCORED_ANYWAY: count})
    assert isinstance(division.eval, Source)
    unseen = division.eval.select(np.flatnonzero(~is_trained))
    return dataclasses.replace(division, eval=unseen, skipped={**division.skipped, TRAINED_ON: count})


def _runs_own_hold_out(source: Source, identities: Identities | None, run: StoredRun) -> Division | None:
    """The part that the run held out, if `source` is the very data that it was held out of."""
    if describe_split(source) != run.record.unsplit:
        return None
    settings = run.split_settings
    is_held = _held_out(source, _copies(identities, settings), settings)
    held_out = source.select(np.flatnonzero(is_held))
    if describe_split(held_out) != run.record.eval:
        return None
    if identities and run.trained:
        # The fingerprint of a caller's indexable object tells only its size, so its items may have moved.
        is_trained = identities.are_in(run.trained)
        is_accounted_for = is_trained | identities.are_in(identities.take(is_held))
        may_share = run.trained.repeat_naturally or not settings.separate_duplicates
        if not is_accounted_for.all() or (is_trained[is_held].any() and not may_share):
            return None
    train = source.select(np.flatnonzero(~is_held))
    return Division(train, held_out, skipped={TRAINED_ON: len(train)})


def _refuse_changed_data(is_unsplit: bool, where: DataSection, run: StoredRun) -> None:
    """A run's own training files surely hold examples that it trained on, even if it cannot be told which."""
    stored = run.split_settings
    location = where.train or where.dir
    if is_unsplit and location and location == (stored.train or stored.dir) and not where.score_trained:
        raise UsageError(
            f"{location} has changed since the run was trained on it, and the run has no record of its examples; "
            "name new data with --eval_data, or --set data.score_trained=true to score all of it"
        )
