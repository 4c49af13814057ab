"""Writes api.md and recipe-fields.md from the code. Run it with `make docs`."""

from __future__ import annotations

import sys
from pathlib import Path

from docs.reference.api_page import api_blocks
from docs.reference.fields_page import recipe_field_blocks
from docs.reference.markdown import MISSING

DOCS = Path(__file__).resolve().parent


def pages() -> dict[Path, str]:
    """Return the text of each generated page."""
    return {
        DOCS / "api.md": "\n\n".join(api_blocks()) + "\n",
        DOCS / "recipe-fields.md": "\n\n".join(recipe_field_blocks()) + "\n",
    }


def main() -> None:
    """Write the pages, and fail if something in them has no docstring."""
    incomplete = []
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
        if MISSING in text:
            incomplete.append(path.name)
    if incomplete:
        sys.exit(f"a docstring is missing: search {' and '.join(incomplete)} for {MISSING}")


if __name__ == "__main__":
    main()
