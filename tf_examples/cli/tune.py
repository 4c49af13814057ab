"""`tf-examples tune`: a search over recipe fields."""

from __future__ import annotations

import dataclasses

from tf_examples.cli.flags import FlagValues, add_flag, define_options, options_from, print_result
from tf_examples.tuning.settings import SearchSettings


def define(flags: FlagValues) -> None:
    """Add the command's own flags, and then those of `train`."""
    for field in dataclasses.fields(SearchSettings):
        add_flag(flags, field.name, field.metadata["kind"], field.default or None, field.metadata["help"])
    define_options(flags, leave_out=["checkpoint", "profile_steps"])
    flags["model_dir"].help = "The search's folder, with a run folder for each trial. Default: a new one under runs/."
    flags["seed"].help = "Fixes the settings that are drawn, and is every trial's seed."
    flags["dry_run"].help = "Check the space, the data and the metric, and train nothing."


def run(flags: FlagValues, arguments: list[str]) -> None:
    """Search, and print the best trial."""
    from tf_examples.tuning.command import run_search

    given = {field.name: flags[field.name].value for field in dataclasses.fields(SearchSettings)}
    settings = SearchSettings(**{name: value for name, value in given.items() if value is not None})
    print_result(lambda: run_search(options_from(flags), settings))
