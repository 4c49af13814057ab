"""Jobs that share a host keep off each other's cards, however each of them numbers its own."""

import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tf_examples.distributed.devices import cards


@pytest.fixture
def start_rank(monkeypatch):
    """Reserves one card as a new process would, while the locks of earlier ones stay."""
    descriptors = []

    def start(visible, local_rank, local_size):
        monkeypatch.setattr(cards, "_held", {})
        (position,) = cards.reserve("gpu", [str(card) for card in range(visible)], local_rank, local_size)
        descriptors.extend(cards._held.values())
        return position

    monkeypatch.setattr(cards, "LOCK_FOLDER", Path.cwd())
    yield start
    for descriptor in descriptors:
        os.close(descriptor)


def test_jobs_to_which_slurm_gave_cards_each_use_all_of_theirs(start_rank, monkeypatch, capsys):
    for job, host_cards in (("1", "0,1"), ("2", "2,3,4,5")):
        monkeypatch.setenv("SLURM_JOB_ID", job)
        monkeypatch.setenv("SLURM_JOB_GPUS", host_cards)
        size = len(host_cards.split(","))
        assert [start_rank(size, rank, size) for rank in range(size)] == list(range(size))
    assert "shares" not in capsys.readouterr().err


def test_slurm_jobs_that_were_given_no_cards_still_avoid_each_other(start_rank, monkeypatch):
    taken = []
    for job in ("1", "2"):
        monkeypatch.setenv("SLURM_JOB_ID", job)
        taken += [start_rank(4, rank, 2) for rank in range(2)]
    assert taken == [0, 1, 2, 3]


def test_jobs_that_may_open_different_cards_do_not_share_locks(start_rank, monkeypatch, capsys):
    monkeypatch.setattr(cards, "DEVICE_FOLDER", Path.cwd())
    for name in ("nvidia0", "nvidia1"):
        Path(name).touch()
    for allowed in ("nvidia0", "nvidia1", "nvidia1"):
        assert "shares" not in capsys.readouterr().err
        monkeypatch.setattr(os, "access", lambda file, _, allowed=allowed: file.name == allowed)
        start_rank(1, 0, 1)
    assert "shares" in capsys.readouterr().err


@given(st.lists(st.integers(1, 5).flatmap(lambda size: st.permutations(range(size))), min_size=1, max_size=3))
def test_the_ranks_of_one_job_never_share_a_card(start_rank, monkeypatch, jobs):
    """Each job is the order in which its ranks arrive."""
    monkeypatch.setattr(cards, "LOCK_FOLDER", Path(tempfile.mkdtemp(dir=Path.cwd())))
    for arrivals in jobs:
        assert len({start_rank(5, rank, len(arrivals)) for rank in arrivals}) == len(arrivals)
