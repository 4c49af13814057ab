"""Decoding image files of any ordinary kind to upright RGB, and checking them beforehand."""

from __future__ import annotations

import collections
import io
import os
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, TypeVar

import numpy as np
import tensorflow as tf
from PIL import Image, ImageOps

from tf_examples.console import warn
from tf_examples.errors import UsageError, listing

T = TypeVar("T")
R = TypeVar("R")

# From an image's [height, width], the [top, left, height, width] of the part that is wanted.
Window = Callable[[tf.Tensor], tf.Tensor]

MAX_PIXELS = 200_000_000
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM")
_ORIENTATION_TAG = 0x0112

# Pillow's own guard starts lower than the limit here, which replaces it.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class BadImage(Exception):
    """Its message continues a sentence that starts with the file's name."""


def open_image(file: IO[bytes]) -> Image.Image:
    limit = f"the limit of {MAX_PIXELS // 1_000_000} megapixels"
    try:
        image = Image.open(file, formats=_FORMATS)
    except Image.DecompressionBombError as error:
        raise BadImage(f"is larger than {limit}") from error
    except (OSError, ValueError, SyntaxError) as error:
        empty = file.seek(0, io.SEEK_END) == 0
        raise BadImage("is empty" if empty else f"is not an image ({', '.join(_FORMATS)})") from error
    if image.width * image.height > MAX_PIXELS:
        raise BadImage(f"is {image.width} x {image.height}, larger than {limit}")
    return image


def decode_with_pillow(encoded: bytes) -> np.ndarray:
    return rgb_pixels(ImageOps.exif_transpose(open_image(io.BytesIO(encoded))))


def rgb_pixels(image: Image.Image) -> np.ndarray:
    if image.mode.startswith("I"):  # 16 bits a pixel, which `convert` would clip
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    elif image.mode == "P":
        image = image.convert("RGBA")
    return np.asarray(image.convert("RGB"))


def check(file: IO[bytes]) -> tuple[bool, int]:
    """Decode the image, or raise BadImage. Returns whether TensorFlow's decoder gets it right, and a checksum."""
    image = open_image(file)
    try:
        # Some cameras write 0, which turns nothing either.
        upright = image.getexif().get(_ORIENTATION_TAG) not in range(2, 9)
        file.seek(0)
        encoded = file.read()
        if upright and image.format in ("JPEG", "MPO", "PNG"):
            try:
                with tf.device("/CPU:0"):
                    _decode_natively(encoded)
                return True, zlib.crc32(encoded)
            except tf.errors.OpError:
                pass
        decode_with_pillow(encoded)
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise BadImage(f"is damaged: {error}") from error
    return False, zlib.crc32(encoded)


def _decode_natively(encoded: bytes | tf.Tensor) -> tf.Tensor:
    # Despite its name this op reads PNG too. The accurate transform is the one other libraries use.
    return tf.io.decode_jpeg(encoded, channels=3, dct_method="INTEGER_ACCURATE")


def decode(encoded: tf.Tensor, native: tf.Tensor, window: Window | None = None) -> tf.Tensor:
    """In a graph: [height, width, 3] uint8. `native` comes from `check`. Of a JPEG, only the window is decoded."""

    def whole() -> tf.Tensor:
        image = tf.cond(
            native,
            lambda: _decode_natively(encoded),
            lambda: tf.numpy_function(decode_with_pillow, [encoded], tf.uint8, stateful=False),
        )
        return tf.ensure_shape(image, [None, None, 3])

    if window is None:
        return whole()

    def part() -> tf.Tensor:
        wanted = window(tf.io.extract_jpeg_shape(encoded)[:2])
        return tf.io.decode_and_crop_jpeg(encoded, wanted, channels=3, dct_method="INTEGER_ACCURATE")

    return tf.ensure_shape(
        tf.cond(native & tf.io.is_jpeg(encoded), part, lambda: cropped(whole(), window)), [None, None, 3]
    )


def cropped(image: tf.Tensor, window: Window | None) -> tf.Tensor:
    if window is None:
        return image
    top, left, height, width = tf.unstack(window(tf.shape(image)[:2]), 4)
    return image[top : top + height, left : left + width]


def in_parallel(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Like `map`, on threads, with a bounded number of items in memory."""
    workers = min(32, os.cpu_count() or 1)
    with ThreadPoolExecutor(workers) as pool:
        running: collections.deque[Future[R]] = collections.deque()
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > 2 * workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def report_bad(problems: list[str], skip: bool) -> None:
    if problems and not skip:
        raise UsageError(
            f"{len(problems)} bad image(s); mend them, or skip them with --set data.skip_bad=true:{listing(problems)}"
        )
    if problems:
        warn(f"skipped {len(problems)} bad image(s):{listing(problems)}")
