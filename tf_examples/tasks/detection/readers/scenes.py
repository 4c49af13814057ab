"""Annotated pictures, checked once and kept in the cache as flat arrays."""

from __future__ import annotations

import io
import json
import math
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tf_examples.console import progress_bar, warn
from tf_examples.data import images, tfrecords
from tf_examples.data.cache import cached_folder, stamp
from tf_examples.data.source import Arrays, Source, digest
from tf_examples.errors import UsageError, listing
from tf_examples.tasks.detection.readers.annotations import Picture, Split, run_lengths
from tf_examples.tasks.detection.readers.coco import image_of_record

_THING = np.dtype([("box", "f8", 4), ("category", "i4"), ("crowd", "?"), ("area", "f8"), ("outline", "i8", 2)])


class Scene(NamedTuple):
    name: int | str
    path: str
    offset: int
    # False where the annotation ignores the picture's EXIF orientation.
    upright: bool
    width: int
    height: int
    # Its rows among the things.
    start: int
    end: int


def _encoded(path: Path | str, offset: int) -> bytes:
    return Path(path).read_bytes() if offset < 0 else image_of_record(tfrecords.record_at(Path(path), offset))


def _checked(picture: Picture) -> tuple[Picture, bool, int] | str:
    """The picture with its true size, whether to turn it upright, and a checksum; or what is wrong."""
    shown = picture.path if picture.offset < 0 else f"{picture.path}, image {picture.name},"
    try:
        encoded = _encoded(picture.path, picture.offset)
        stored, size = images.open_image(io.BytesIO(encoded)).size, images.decode_with_pillow(encoded).shape[1::-1]
    except FileNotFoundError:
        return f"{shown} is missing"
    except images.BadImage as problem:
        return f"{shown} {problem}"
    except (OSError, ValueError, SyntaxError, EOFError, IndexError) as error:
        return f"{shown} is damaged: {error}"
    if picture.size not in (None, size, stored):
        return f"{shown} is {size[0]} x {size[1]}, and its annotation says {' x '.join(map(str, picture.size or ()))}"
    width, height = picture.size or size
    for thing in picture.things:
        try:
            if not all(map(math.isfinite, thing.box)):
                raise ValueError(f"its box is {thing.box}")
            if thing.outline:
                run_lengths(thing.outline, width, height)
        except (ValueError, TypeError, KeyError, OverflowError) as error:
            return f"{shown} has a malformed object: {error}"
    return picture._replace(size=(width, height)), (width, height) == size, zlib.crc32(encoded)


def _write(split: Split, skip_bad: bool, folder: Path) -> None:
    (categories, pictures), problems, checksums = split.read(), [], []
    scenes: list[Scene] = []
    rows: list[tuple[Any, ...]] = []
    numbers: dict[Any, int] = {}
    clipped = dropped = 0
    with (folder / "outlines").open("wb") as outlines, progress_bar(None, "checking images", "image") as bar:
        for result in images.in_parallel(_checked, pictures):
            bar.update()
            if isinstance(result, str):
                problems.append(result)
                continue
            (picture, upright, checksum), start = result, len(rows)
            width, height = picture.size or (0, 0)
            for thing in picture.things:
                box = [min(max(0, value), most) for value, most in zip(thing.box, (width, height) * 2, strict=True)]
                if box[2] <= box[0] or box[3] <= box[1]:
                    dropped += 1
                    continue
                # COCO's own boxes overshoot by their rounding.
                clipped += max(abs(a - b) for a, b in zip(box, thing.box, strict=True)) > 0.02
                area, place = thing.area or (box[2] - box[0]) * (box[3] - box[1]), outlines.tell()
                number = numbers.setdefault(thing.category, len(numbers))
                rows.append((box, number, thing.crowd, area, (place, outlines.write(thing.outline))))
            path = str(picture.path.absolute())
            scenes.append(Scene(picture.name, path, picture.offset, upright, width, height, start, len(rows)))
            checksums.append(checksum)
    images.report_bad(problems if not skip_bad else [], False)
    np.save(folder / "things.npy", things := np.array(rows, _THING))
    index = {"scenes": scenes, "categories": list(categories.items()), "used": list(numbers), "skipped": problems}
    counts = {
        "clipped": clipped,
        "dropped": dropped,
        "fingerprint": digest(checksums, things["box"], things["category"]),
    }
    (folder / "index.json").write_text(json.dumps(index | counts))


class Scenes(Source):
    """`fetch` gives only each scene's number, since what is drawn from it is the task's choice."""

    def __init__(self, split: Split, cache_dir: Path, skip_bad: bool = False) -> None:
        name = f"scenes-1-{digest(stamp(split.files), skip_bad)}"
        self._folder = cached_folder(cache_dir, name, lambda scratch: _write(split, skip_bad, scratch))
        index = json.loads((self._folder / "index.json").read_text())
        self.scenes, self.origin = [Scene(*row) for row in index["scenes"]], split.files[0]
        # Every category's name by its id, and the id that each `category` of a thing stands for.
        self.categories, self.used = dict(index["categories"]), index["used"]
        self.fingerprint, self.all_things = index["fingerprint"], np.load(self._folder / "things.npy", mmap_mode="r")
        if gone := [path for path in {scene.path for scene in self.scenes} if not Path(path).exists()]:
            raise UsageError(f"{len(gone)} image(s) are missing:{listing(sorted(gone))}")
        images.report_bad(index["skipped"], True)
        if index["clipped"] or index["dropped"]:
            counts = (
                f"clipped {index['clipped']:,} box(es) to their images, and dropped {index['dropped']:,} empty one(s)"
            )
            warn(f"{self.origin.parent if len(split.files) > 1 else self.origin}: {counts}")

    def __len__(self) -> int:
        return len(self.scenes)

    def fetch(self, indices: np.ndarray) -> Arrays:
        return {"source": np.full(len(indices), self.fingerprint), "scene": indices}

    def pixels(self, scene: Scene) -> np.ndarray:
        encoded = _encoded(scene.path, scene.offset)
        if scene.upright:
            return images.decode_with_pillow(encoded)
        return images.rgb_pixels(images.open_image(io.BytesIO(encoded)))

    def things(self, scene: Scene) -> np.ndarray:
        return self.all_things[scene.start : scene.end]

    def outline(self, scene: Scene, thing: np.void) -> dict[str, Any]:
        """As compressed RLE."""
        with (self._folder / "outlines").open("rb") as file:
            file.seek(thing["outline"][0])
            return run_lengths(file.read(thing["outline"][1]) or b"[]", scene.width, scene.height)
