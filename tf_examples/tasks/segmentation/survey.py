"""Looks at all files of a data set before any is decoded for good, since no single file shows how to read them."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tf_examples.data.cache import cached_folder
from tf_examples.tasks.segmentation import decoding
from tf_examples.tasks.segmentation.cases import check_all, pairs_key
from tf_examples.tasks.segmentation.colours import GREY_STEP, WHITE
from tf_examples.tasks.segmentation.mask_pixels import MaskCoding, MaskKind, StoredMask, open_mask
from tf_examples.tasks.segmentation.readers.class_tables import ClassTable
from tf_examples.tasks.segmentation.readers.layouts import Pair
from tf_examples.tasks.segmentation.soft_edges import Edges, examine, find_true_colours

_SURVEY_FILE = "survey.json"
# What is painted on a transparent ground is a cut-out of a photo if it has more colours than this, in no plain areas.
_MOST_PAINTS = 32
_LEAST_SHARE_OF_PLAIN_PAINT = 0.5


@dataclass(frozen=True)
class MaskSummary:
    """What one mask file is like.

    Attributes:
        edges: Its colours.
        is_colour: Whether it looks other than grey.
        is_true_colour: Whether it has colours and no palette.
        is_lossy: Whether compression has changed it.
        palette: The indices that it uses with their colours, if it has a palette.
        paints: If it is partly transparent, some of the colours of the rest.
        is_cut_out: Whether that rest is a photo.
    """

    edges: Edges
    is_colour: bool = False
    is_true_colour: bool = False
    is_lossy: bool = False
    palette: list[list[int]] = field(default_factory=list)
    paints: list[int] = field(default_factory=list)
    is_cut_out: bool = False


@dataclass(frozen=True)
class Survey:
    """The masks of a split, and the `pixel_range.Levels` of its images."""

    masks: list[MaskSummary]
    levels: list[list[float]]


def survey(pairs: Sequence[Pair], cache_dir: Path) -> Survey:
    """Describe the pictures among `pairs`, or take their description from the cache."""
    pictures = [pair for pair in pairs if not pair.is_volume]
    if not pictures:
        return Survey([], [])

    def write(folder: Path) -> None:
        rows = check_all(lambda number: _describe(pictures[number]), len(pictures), "surveying")
        (folder / _SURVEY_FILE).write_text(json.dumps(rows))

    folder = cached_folder(cache_dir, f"mask-survey-1-{pairs_key(pictures)}", write)
    rows = json.loads((folder / _SURVEY_FILE).read_text())
    masks = [row["mask"] for row in rows if row["mask"]]
    summaries = [MaskSummary(**{**mask, "edges": Edges(**mask["edges"])}) for mask in masks]
    return Survey(summaries, [row["levels"] for row in rows])


def decide_coding(
    masks: Sequence[MaskSummary], table: ClassTable, kind: MaskKind | None, keep_soft: bool
) -> MaskCoding:
    """Decide what holds the classes in a set's masks, and which colours were meant where they are soft.

    Args:
        masks: All of them.
        table: What the data set says of its classes.
        kind: The user's choice, if any.
        keep_soft: Whether the user's own threshold deals with soft values.
    """
    kind = kind or _kind_of(masks, table)
    if kind in ("index", "alpha") or keep_soft or not has_soft_masks(masks):
        return MaskCoding(kind=kind)
    if kind == "colour" and table.colours:
        return MaskCoding(kind=kind, true_colours=sorted(table.colours))
    return MaskCoding(kind=kind, true_colours=find_true_colours([mask.edges for mask in masks]))


def has_soft_masks(masks: Sequence[MaskSummary]) -> bool:
    """Return whether some masks have values that are no class."""
    if any(mask.is_lossy for mask in masks):
        return True
    # Among many indices, a few stray pixels can look like blends.
    exact = _exact_colours(masks)
    has_indices = sum(colour + GREY_STEP in exact for colour in exact) > 2
    return not has_indices and any(mask.edges.is_soft for mask in masks)


def _describe(pair: Pair) -> dict[str, Any]:
    page = pair.page or 0
    mask = dataclasses.asdict(_summarise(open_mask(pair.mask, page))) if pair.mask else None
    return {"mask": mask, "levels": list(decoding.image_levels(pair.images[0], page))}


def _summarise(mask: StoredMask) -> MaskSummary:
    if mask.colours is None:
        return MaskSummary(Edges(False, [], [], [], []))
    appearance = mask.appearance()
    palette = []
    if mask.has_palette:
        assert mask.numbers is not None
        indices, first_pixels = np.unique(mask.numbers, return_index=True)
        palette = np.stack([indices, mask.colours.ravel()[first_pixels]], -1).tolist()

    paints = []
    is_cut_out = False
    if mask.alpha is not None and np.ptp(mask.alpha) > 0:
        painted = appearance[mask.is_painted()]
        paints = np.unique(painted)[: _MOST_PAINTS + 1].tolist()
        is_cut_out = len(paints) > _MOST_PAINTS and np.mean(np.diff(painted) == 0) < _LEAST_SHARE_OF_PLAIN_PAINT
    is_colour = bool((appearance % GREY_STEP).any())
    return MaskSummary(
        edges=examine(appearance, mask.is_lossy),
        is_colour=is_colour,
        is_true_colour=is_colour and not mask.has_palette,
        is_lossy=mask.is_lossy,
        palette=palette,
        paints=paints,
        is_cut_out=bool(is_cut_out),
    )


def _kind_of(masks: Sequence[MaskSummary], table: ClassTable) -> MaskKind:
    colours = _exact_colours(masks)
    is_colour = any(mask.is_colour for mask in masks)
    if table.colours and colours and colours <= set(table.colours):
        return "colour"
    if _indices_are_classes(masks, table.names):
        return "index"
    paints = set().union(*(mask.paints for mask in masks))
    if any(mask.is_cut_out for mask in masks) or (len(paints) == 1 and colours <= {0, *paints}):
        return "alpha"
    return "colour" if is_colour else "grey"


def _indices_are_classes(masks: Sequence[MaskSummary], named_values: Collection[int]) -> bool:
    """They are not where each file has a palette of its own, as GIF and PNG optimisers make them."""
    entries: set[tuple[int, int]] = set()
    for mask in masks:
        entries.update((index, colour) for index, colour in mask.palette)
    colour_of = dict(entries)
    if not entries or len(colour_of) < len(entries):
        return False
    if any(mask.is_true_colour or mask.is_lossy for mask in masks):
        return False
    shares_colours = len(set(colour_of.values())) < len(colour_of)
    if shares_colours or set(colour_of) - {WHITE} <= set(named_values):
        return True
    if has_soft_masks(masks):
        return False
    # Beside palettes, grey files hold either the same indices, or black and white.
    greys = _exact_colours([mask for mask in masks if not mask.palette])
    shows_greys = greys - {0} and greys <= set(colour_of.values())
    has_black_elsewhere = any(colour == 0 and index != 0 for index, colour in entries)
    return any(mask.is_colour for mask in masks) and not (shows_greys or has_black_elsewhere)


def _exact_colours(masks: Sequence[MaskSummary]) -> set[int]:
    return set().union(*(mask.edges.exact for mask in masks))
