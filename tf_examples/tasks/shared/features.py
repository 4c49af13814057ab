"""What the tasks behind `--task=features` share."""

from typing import NoReturn

from tf_examples.errors import UsageError


def refuse_data(*unused: object) -> NoReturn:
    """Say that there is nothing to train or to score."""
    raise UsageError("--task=features has nothing to train or score; use it with predict or export, or name another")
