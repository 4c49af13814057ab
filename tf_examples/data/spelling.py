"""Tells when two cells are the same category or label, spelt in two ways."""

from __future__ import annotations

import unicodedata

# The zero-width space, the word joiner, the byte order mark, the soft hyphen and the two direction marks.
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u2060\ufeff\u00ad\u200e\u200f"))


def tidy_spelling(text: str) -> str:
    """Return a name as it is shown: with composed accents, single spaces between its words, and none around them."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.translate(_INVISIBLE))
    return " ".join(text.split())


def spelling_key(text: str) -> str:
    """Return what is the same for a name in any Unicode form, in any letter case and with any stray spaces.

    Stored runs hash these keys, so the result must never change.

    Example:
        >>> spelling_key(" New  YORK") == spelling_key("new york")
        True
    """
    if text.isascii():
        return " ".join(text.lower().split())
    return tidy_spelling(unicodedata.normalize("NFKC", text).casefold())
