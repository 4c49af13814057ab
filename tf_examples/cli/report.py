"""tf-examples report"""

from __future__ import annotations

from pathlib import Path
from typing import Any

from tf_examples.cli.flags import FlagValues, add_flag, print_result
from tf_examples.errors import UsageError
from tf_examples.files import write_text

USAGE = "[FLAGS] RUN ..."


def define(flags: FlagValues) -> None:
    add_flag(flags, "output", str, "report.html", "The page to write.")


def run(flags: FlagValues, arguments: list[str]) -> None:
    print_result(
        lambda: _write([Path(argument).expanduser() for argument in arguments], Path(flags.output).expanduser())
    )


def _write(folders: list[Path], output: Path) -> dict[str, Any]:
    from tf_examples.report.page import render
    from tf_examples.report.runs import read_runs

    if output.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"--output={output} should end in .html")
    runs = read_runs(folders)
    try:
        page = render(runs)
    except UsageError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
        raise UsageError(
            f"a result.json or confusion.json in {', '.join(map(str, folders))} is damaged: {error!r}"
        ) from error
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        write_text(output, page)
    except OSError as error:
        raise UsageError(f"--output: cannot write {output}: {error.strerror}") from error
    return {"output": str(output), "runs": len(runs)}
