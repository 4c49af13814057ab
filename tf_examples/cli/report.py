"""`tf-examples report`: one HTML page over run folders, or over the trials of a search."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from tf_examples.cli.flags import FlagValues, add_flag, print_result
from tf_examples.errors import UsageError
from tf_examples.files import write_text
from tf_examples.trials import TRIALS_FILE

if TYPE_CHECKING:
    from tf_examples.report.ranking import Ranking

USAGE = "[FLAGS] RUN ...\n       tf-examples report [FLAGS] SEARCH"


def define(flags: FlagValues) -> None:
    """Add the command's flags."""
    add_flag(flags, "output", str, "report.html", "The page to write.")
    add_flag(flags, "csv", str, None, "Also write the ranking into this CSV file.")
    add_flag(flags, "metric", str, None, "What runs are ranked by. Default: their best_metric, or their first metric.")
    add_flag(flags, "direction", str, None, "min or max. By default the metric itself says.")


def run(flags: FlagValues, arguments: list[str]) -> None:
    """Write the report over the folders in `arguments`, and print the ranking."""
    if flags.direction not in (None, "min", "max"):
        raise UsageError(f"--direction={flags.direction} is not one of min, max")
    if Path(flags.output).suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"--output={flags.output} should end in .html")
    if flags.csv is not None and Path(flags.csv).suffix.lower() != ".csv":
        raise UsageError(f"--csv={flags.csv} should end in .csv")
    print_result(lambda: _write_report([Path(argument).expanduser() for argument in arguments], flags))


def _write_report(folders: list[Path], flags: FlagValues) -> dict[str, Any]:
    from jinja2 import UndefinedError

    from tf_examples.report.page import printable, render
    from tf_examples.report.ranking import as_csv

    try:
        rankings = _rank(folders, flags.metric, flags.direction)
        page = render(rankings)
    except UsageError:
        raise
    except (UndefinedError, LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        names = ", ".join(str(folder) for folder in folders)
        raise UsageError(f"a metrics.jsonl, result.json or confusion.json in {names} is damaged: {error!r}") from error
    result: dict[str, Any] = {"output": _write("output", flags.output, page)}
    if flags.csv:
        result["csv"] = _write("csv", flags.csv, printable(as_csv(rankings)))
    result["runs"] = sum(len(ranking.entries) for ranking in rankings)
    return result | {"rankings": [ranking.to_json() for ranking in rankings]}


def _rank(folders: list[Path], metric: str | None, direction: str | None) -> list[Ranking]:
    from tf_examples.report.ranking import rank_runs, rank_trials
    from tf_examples.report.runs import read_runs, task_groups

    searches = [folder for folder in folders if (folder / TRIALS_FILE).is_file()]
    if not searches:
        return [rank_runs(group, metric, direction) for group in task_groups(read_runs(folders))]
    if len(folders) > 1:
        raise UsageError(f"{searches[0]} is a search; name it alone, or name run folders inside it")
    ranking = rank_trials(searches[0])
    if metric not in (None, ranking.metric) or direction not in (None, ranking.direction):
        raise UsageError(
            f"this search ranks by the {ranking.direction} of {ranking.metric}; "
            "to rank its trials in another way, name their run folders"
        )
    return [ranking]


def _write(flag: str, name: str, text: str) -> str:
    path = Path(name).expanduser()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_text(path, text)
    except OSError as error:
        raise UsageError(f"--{flag}: cannot write {path}: {error.strerror}") from error
    return str(path)
