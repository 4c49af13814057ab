"""Training gives the losses, gradient norms, rates and final metrics that the released code gave."""

import json

import pytest
from released import cases, comparison, history

GOLDEN = json.loads(history.GOLDEN.read_text())


def test_every_case_is_recorded():
    assert sorted(GOLDEN) == sorted(case.name for case in cases.CASES)
    archives = sorted(path.name for path in history.ARCHIVES.iterdir())
    assert archives == sorted(f"{case.name}.tar.xz" for case in cases.CASES if case.stored)


@pytest.mark.slow
@pytest.mark.parametrize("case", cases.CASES, ids=lambda case: case.name)
def test_curve(case):
    comparison.assert_same_outcome(cases.train(case, "run"), GOLDEN[case.name], case)
