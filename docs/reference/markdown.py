"""Turns docstrings and rows into Markdown."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence

NOTICE = "<!-- Written by generate_reference.py. Change the docstring in the code, and run `make docs`. -->"
# What stands in a page where the code has no docstring. A test looks for it.
MISSING = "**Undocumented.**"
_LIST_HEADINGS = ("Args", "Attributes", "Raises")


def one_line(text: str) -> str:
    """Return a text without its line breaks."""
    return " ".join(text.split())


def code_block(code: str) -> str:
    """Return Python as a block of Markdown."""
    return f"```python\n{code}\n```"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table."""
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def docstring_blocks(docstring: str | None) -> Iterator[str]:
    """Yield the paragraphs of a Google-style docstring as Markdown."""
    introduction, *sections = re.split(r"^(\w+):\n(?= )", docstring or MISSING, flags=re.MULTILINE)
    yield introduction.strip()
    for heading, indented in zip(sections[::2], sections[1::2], strict=True):
        text = textwrap.dedent(indented).strip()
        if heading in _LIST_HEADINGS:
            entries = [entry.partition(":") for entry in re.split(r"\n(?=\S)", text) if entry.strip()]
            items = [f"- `{name}`: {one_line(meaning)}" for name, _, meaning in entries]
            yield f"**{heading}**\n\n" + "\n".join(items)
        elif heading == "Example":
            yield f"```pycon\n{text}\n```"
        else:
            yield f"**{heading}** {one_line(text)}"
