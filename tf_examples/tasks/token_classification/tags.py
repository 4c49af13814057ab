"""Tags that mark entities, in any of the usual schemes: IOB1, IOB2, BIOES, BILOU, BMES, and bare types beside `O`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from tf_examples.errors import import_extra

OUTSIDE = "O"

_ENTITY_TAG = re.compile(r"(?P<place>[BIESLUM])[-_](?P<type>.+)|(?P<place_alone>[BIES])")
# The schemes' other letters, for the last word, a single word and a middle one.
_USUAL_LETTERS = {"L": "E", "U": "S", "M": "I"}
_BARE_TAGS = frozenset("BIESLUMO")
# The type of an entity whose tags are only B and I.
_UNTYPED = "entity"


class Entity(NamedTuple):
    """An entity's `type`, and the positions of its `first` and its `last` word."""

    type: str
    first: int
    last: int


def is_entity_tag(tag: str) -> bool:
    """Return whether a tag is `O`, or says where in an entity a word is, as `B-PER` does."""
    return tag == OUTSIDE or bool(_ENTITY_TAG.fullmatch(tag))


def in_usual_scheme(tag_names: Sequence[str]) -> list[str] | None:
    """Return each tag as `O`, or as B, I, E or S and a type. Tags such as parts of speech give None."""
    if "B" in tag_names and _BARE_TAGS.issuperset(tag_names):
        # Only beside B are these letters places. Elsewhere an L or an M is a type.
        tag_names = [_USUAL_LETTERS.get(tag, tag) for tag in tag_names]
    if OUTSIDE not in tag_names and not all(map(is_entity_tag, tag_names)):
        return None
    return [_usual_tag(tag) for tag in tag_names]


def find_entities(usual_tags: Sequence[str]) -> list[Entity]:
    """Return the entities of one sentence, as CoNLL's own scorer finds them. The tags are from `in_usual_scheme`."""
    sequence_labeling = import_extra("seqeval.metrics.sequence_labeling", "text")
    return [Entity(*entity) for entity in sequence_labeling.get_entities(list(usual_tags))]


def _usual_tag(tag: str) -> str:
    if tag == OUTSIDE:
        return tag
    parts = _ENTITY_TAG.fullmatch(tag)
    if parts is None:
        return f"I-{tag}"
    place = parts["place"] or parts["place_alone"]
    return f"{_USUAL_LETTERS.get(place, place)}-{parts['type'] or _UNTYPED}"
