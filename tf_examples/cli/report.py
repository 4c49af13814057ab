"""`tf-examples report`: one HTML page over run folders."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from tf_examples.cli.flags import FlagValues, add_flag, print_result
from tf_examples.errors import UsageError
from tf_examples.files import write_text

USAGE = "[FLAGS] RUN ..."


def define(flags: FlagValues) -> None:
    """Add the command's flags."""
    add_flag(flags, "output", str, "report.html", "The page to write.")


def run(flags: FlagValues, arguments: list[str]) -> None:
    """Write the report over the run folders in `arguments`."""
    folders = [Path(argument).expanduser() for argument in arguments]
    output = Path(flags.output).expanduser()
    print_result(lambda: _write_report(folders, output))


def _write_report(folders: list[Path], output: Path) -> dict[str, Any]:
    if output.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"--output={output} should end in .html")
    page = _render_folders(folders)
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        write_text(output, page)
    except OSError as error:
        raise UsageError(f"--output: cannot write {output}: {error.strerror}") from error
    return {"output": str(output), "runs": len(folders)}


def _render_folders(folders: list[Path]) -> str:
    from jinja2 import UndefinedError

    from tf_examples.report.page import render
    from tf_examples.report.runs import read_runs

    runs = read_runs(folders)
    try:
        return render(runs)
    except UsageError:
        raise
    except (UndefinedError, LookupError, TypeError, ValueError, AttributeError) as error:
        names = ", ".join(str(folder) for folder in folders)
        raise UsageError(f"a result.json or confusion.json in {names} is damaged: {error!r}") from error
