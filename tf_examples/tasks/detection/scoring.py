"""Detections as COCO's results, their scores by pycocotools, and their pictures."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from tf_examples.errors import import_extra
from tf_examples.tasks.detection.readers.annotations import encoded, mask_tools
from tf_examples.tasks.detection.readers.scenes import Scene, Scenes
from tf_examples.tasks.detection.views import pasted_mask
from tf_examples.tasks.shared.pictures import class_colours

# An entry of COCO's annotations or results, whose `category_id` is the class, counted from 1.
Entry = dict[str, Any]

_FIGURES = ("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large", "ar1", "ar10", "ar100")


def _corner_and_sides(box: np.ndarray) -> list[float]:
    return [*box[:2].tolist(), *(box[2:] - box[:2]).tolist()]


def found_entries(found: Mapping[str, np.ndarray], width: int, height: int) -> list[Entry]:
    """From one picture's detections, in its own coordinates."""
    entries = []
    for row in np.flatnonzero(found["scores"] > 0):
        box = found["boxes"][row]
        entry = {"category_id": int(found["classes"][row]) + 1, "bbox": _corner_and_sides(box)}
        mask = (
            {"segmentation": encoded(pasted_mask(found["masks"][row], box, width, height))} if "masks" in found else {}
        )
        entries.append({**entry, "score": float(found["scores"][row]), **mask})
    return entries


def true_entries(source: Scenes, scene: Scene, classes: np.ndarray, with_masks: bool) -> list[Entry]:
    """`classes` has the class of each of the source's categories."""
    return [
        {
            "category_id": int(classes[thing["category"]]),
            "bbox": _corner_and_sides(thing["box"]),
            "iscrowd": int(thing["crowd"]),
            "area": float(thing["area"]),
            **({"segmentation": source.outline(scene, thing)} if with_masks else {}),
        }
        for thing in source.things(scene)
    ]


def average_precision(
    scenes: Sequence[Scene], truth: Sequence[list[Entry]], found: Sequence[list[Entry]], kind: str
) -> dict[str, float]:
    """`kind` is bbox or segm. A figure for a size that no object has is left out."""
    coco, cocoeval = (import_extra(f"pycocotools.{name}", "detection") for name in ("coco", "cocoeval"))

    def indexed(pictures: Sequence[list[Entry]]) -> Any:
        entries = [{**entry, "image_id": number} for number, each in enumerate(pictures) for entry in each]
        for number, entry in enumerate(entries, 1):
            entry["id"] = number
            if "area" not in entry:
                entry["area"] = (
                    mask_tools().area(entry["segmentation"]) if kind == "segm" else np.prod(entry["bbox"][2:])
                )
        made = coco.COCO()
        made.dataset = {
            "images": [{"id": n, "width": scene.width, "height": scene.height} for n, scene in enumerate(scenes)],
            "categories": [{"id": number} for number in {entry["category_id"] for entry in entries} or {1}],
            "annotations": entries,
        }
        made.createIndex()
        return made

    with contextlib.redirect_stdout(io.StringIO()):
        scorer = cocoeval.COCOeval(indexed(truth), indexed(found), kind)
        scorer.evaluate(), scorer.accumulate(), scorer.summarize()
    figures = zip(_FIGURES, scorer.stats.tolist(), strict=False)
    return {"ap": 0.0, "ap50": 0.0} | {name: value for name, value in figures if value >= 0}


def drawn(pixels: np.ndarray, entries: Sequence[Entry], names: Sequence[str], least_score: float) -> np.ndarray:
    shown, colours = [e for e in entries if e.get("score", 1) >= least_score], class_colours(len(names) + 1)
    pixels = pixels.copy()
    for entry in (entry for entry in shown if "segmentation" in entry):
        inside = mask_tools().decode(entry["segmentation"]) > 0
        pixels[inside] = pixels[inside] // 2 + colours[entry["category_id"]] // 2
    pen, unit = ImageDraw.Draw(image := Image.fromarray(pixels)), max(1, max(pixels.shape) // 300)
    for entry in reversed(shown):
        (left, top, width, height), colour = entry["bbox"], tuple(colours[entry["category_id"]].tolist())
        pen.rectangle([left, top, left + width, top + height], outline=colour, width=unit)
        text = names[entry["category_id"] - 1] + (f" {entry['score']:.2f}" if "score" in entry else "")
        pen.text(
            (left + 2 * unit, top + unit), text, "white", font_size=7 * unit + 2, stroke_width=1, stroke_fill="black"
        )
    return np.asarray(image)
