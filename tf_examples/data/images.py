"""Decodes image files of any ordinary kind to upright RGB, and checks them beforehand."""

from __future__ import annotations

import collections
import io
import os
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, NamedTuple, TypeVar

import numpy as np
import tensorflow as tf
from PIL import ExifTags, Image, ImageOps

from tf_examples.console import warn
from tf_examples.errors import UsageError, listing

Item = TypeVar("Item")
Result = TypeVar("Result")

# From an image's [height, width], the [top, left, height, width] of the part that is wanted.
Window = Callable[[tf.Tensor], tf.Tensor]

MAX_PIXELS = 200_000_000

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM")
# Those that TensorFlow decodes itself. MPO is a JPEG with further pictures appended.
_NATIVE_FORMATS = ("JPEG", "MPO", "PNG")
# The EXIF orientations that turn or mirror an image. 1 does neither, and nor does the 0 that some cameras write.
_TURNED = range(2, 9)
# The transform that other libraries use.
_DCT_METHOD = "INTEGER_ACCURATE"
_MAX_THREADS = 32

# Pillow's own guard starts lower than the limit here, which replaces it.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class BadImage(Exception):
    """A file is no usable image. The message continues a sentence that starts with the file's name."""


class ImageCheck(NamedTuple):
    """What `check` learned about a good image.

    Attributes:
        native: Whether TensorFlow's own decoder gets it right. The others go through Pillow, which is slower.
        checksum: The CRC-32 of its bytes.
    """

    native: bool
    checksum: int


def open_image(file: IO[bytes]) -> Image.Image:
    """Read an image's header. Raises BadImage if it is none, or is too large to decode."""
    limit = f"the limit of {MAX_PIXELS // 1_000_000} megapixels"
    try:
        image = Image.open(file, formats=_FORMATS)
    except Image.DecompressionBombError as error:
        raise BadImage(f"is larger than {limit}") from error
    except (OSError, ValueError, SyntaxError) as error:
        is_empty = file.seek(0, io.SEEK_END) == 0
        raise BadImage("is empty" if is_empty else f"is not an image ({', '.join(_FORMATS)})") from error
    if image.width * image.height > MAX_PIXELS:
        raise BadImage(f"is {image.width} x {image.height}, larger than {limit}")
    return image


def decode_with_pillow(encoded: bytes) -> np.ndarray:
    """Decode an image file's bytes to upright pixels, [height, width, 3] uint8."""
    image = open_image(io.BytesIO(encoded))
    return rgb_pixels(ImageOps.exif_transpose(image))


def rgb_pixels(image: Image.Image) -> np.ndarray:
    """Return a Pillow image of any mode as [height, width, 3] uint8."""
    if image.mode.startswith("I"):
        # It has 16 bits a pixel, which `convert` would clip.
        high_bytes = np.asarray(image).clip(0, 65535) >> 8
        image = Image.fromarray(high_bytes.astype(np.uint8))
    elif image.mode == "P":
        # Pillow warns if a palette with transparency goes straight to RGB.
        image = image.convert("RGBA")
    return np.asarray(image.convert("RGB"))


def check(file: IO[bytes]) -> ImageCheck:
    """Decode a whole image, so that a bad one is found before training. Raises BadImage."""
    image = open_image(file)
    try:
        is_upright = image.getexif().get(ExifTags.Base.Orientation) not in _TURNED
        file.seek(0)
        encoded = file.read()
        native = is_upright and image.format in _NATIVE_FORMATS and _decodes_natively(encoded)
        if not native:
            decode_with_pillow(encoded)
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise BadImage(f"is damaged: {error}") from error
    return ImageCheck(native, zlib.crc32(encoded))


def _decodes_natively(encoded: bytes) -> bool:
    try:
        with tf.device("/CPU:0"):
            _decode_natively(encoded)
    except tf.errors.OpError:
        return False
    return True


def _decode_natively(encoded: bytes | tf.Tensor) -> tf.Tensor:
    # Despite its name this op reads PNG too.
    return tf.io.decode_jpeg(encoded, channels=3, dct_method=_DCT_METHOD)


def decode(encoded: tf.Tensor, native: tf.Tensor, window: Window | None = None) -> tf.Tensor:
    """Decode an image in a graph.

    Args:
        encoded: The file's bytes, a scalar string.
        native: `ImageCheck.native` for this image, a scalar bool.
        window: Chooses the part to return. Of a JPEG, only that part is decoded. None means the whole image.

    Returns:
        [height, width, 3] uint8.
    """
    if window is None:
        return _decode_whole(encoded, native)
    image = tf.cond(
        native & tf.io.is_jpeg(encoded),
        lambda: _decode_jpeg_window(encoded, window),
        lambda: cropped(_decode_whole(encoded, native), window),
    )
    return tf.ensure_shape(image, [None, None, 3])


def _decode_whole(encoded: tf.Tensor, native: tf.Tensor) -> tf.Tensor:
    image = tf.cond(
        native,
        lambda: _decode_natively(encoded),
        lambda: tf.numpy_function(decode_with_pillow, [encoded], tf.uint8, stateful=False),
    )
    return tf.ensure_shape(image, [None, None, 3])


def _decode_jpeg_window(encoded: tf.Tensor, window: Window) -> tf.Tensor:
    extent = tf.io.extract_jpeg_shape(encoded)[:2]
    return tf.io.decode_and_crop_jpeg(encoded, window(extent), channels=3, dct_method=_DCT_METHOD)


def cropped(image: tf.Tensor, window: Window | None) -> tf.Tensor:
    """Return the part of a decoded image that `window` chooses, or all of it without a window."""
    if window is None:
        return image
    top, left, height, width = tf.unstack(window(tf.shape(image)[:2]), 4)
    return image[top : top + height, left : left + width]


def in_parallel(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Do what `map` does, on threads. Unlike `Executor.map`, this holds only a few items in memory at a time."""
    workers = min(_MAX_THREADS, os.cpu_count() or 1)
    with ThreadPoolExecutor(workers) as pool:
        running: collections.deque[Future[Result]] = collections.deque()
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > 2 * workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def report_bad(problems: list[str], skip: bool) -> None:
    """Name the bad images, if there are any: in a warning if they are to be skipped, and else in an error."""
    if not problems:
        return
    if not skip:
        raise UsageError(
            f"{len(problems)} bad image(s); mend them, or skip them with --set data.skip_bad=true:{listing(problems)}"
        )
    warn(f"skipped {len(problems)} bad image(s):{listing(problems)}")
