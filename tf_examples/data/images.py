"""Decodes image files of any ordinary kind to upright RGB, and checks them beforehand."""

from __future__ import annotations

import collections
import functools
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
from tf_examples.data.deep_images import HEADER_BYTES, MAX_PIXELS, BadImage, check_size, decode_deep, may_be_deep
from tf_examples.data.pixel_range import EACH_PICTURE_ALONE, Levels, PixelRule, levels_of
from tf_examples.data.source import identity_of
from tf_examples.errors import UsageError, listing

Item = TypeVar("Item")
Result = TypeVar("Result")

# From an image's [height, width], the [top, left, height, width] of the part that is wanted.
Window = Callable[[tf.Tensor], tf.Tensor]

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM", "AVIF", "JPEG2000")
# Those that TensorFlow decodes itself. MPO is a JPEG with further pictures appended.
_NATIVE_FORMATS = ("JPEG", "MPO", "PNG")
# The EXIF orientations that turn or mirror an image. 1 does neither, and nor does the 0 that some cameras write.
_TURNED = range(2, 9)
# For each of them: whether to swap the axes, and then the step along the rows and along the columns.
_UPRIGHT_STEPS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}
# Pillow's AVIF decoder raises the last.
_DECODING_ERRORS = (OSError, ValueError, SyntaxError, EOFError, RuntimeError)
# The transform that other libraries use.
_DCT_METHOD = "INTEGER_ACCURATE"
_MAX_THREADS = 32

# Pillow's own guard starts lower than the limit here, which replaces it.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class ImageCheck(NamedTuple):
    """What `check` learned about a good image.

    Attributes:
        native: Whether TensorFlow's own decoder gets it right. The others go through Pillow, which is slower.
        checksum: The CRC-32 of its bytes.
        identity: A longer hash of its bytes, for `Source.identities`.
        levels: The values that it uses, for `pixel_range.decide_rule`.
    """

    native: bool
    checksum: int
    identity: int
    levels: Levels


def open_image(file: IO[bytes]) -> Image.Image:
    """Read an image's header. Raises BadImage if it is none, or is too large to decode."""
    limit = f"the limit of {MAX_PIXELS // 1_000_000} megapixels"
    try:
        image = Image.open(file, formats=_FORMATS)
    except Image.DecompressionBombError as error:
        raise BadImage(f"is larger than {limit}") from error
    except _DECODING_ERRORS as error:
        is_empty = file.seek(0, io.SEEK_END) == 0
        raise BadImage("is empty" if is_empty else f"is not an image ({', '.join(_FORMATS)})") from error
    check_size(image.width, image.height)
    return image


def decode_values(encoded: bytes, page: int = 0, upright: bool = True) -> np.ndarray:
    """Decode an image file's bytes to the values that it stores. Raises BadImage.

    Args:
        encoded: The file's bytes.
        page: Which picture of a TIFF stack to decode.
        upright: Whether to turn the picture as its EXIF orientation says.

    Returns:
        [height, width, 3], uint8 for an ordinary picture. `PixelRule.apply` turns any other type into that.
    """
    deep = decode_deep(encoded, page)
    try:
        if deep is None:
            image = open_image(io.BytesIO(encoded))
            if page:
                image.seek(page)
            return values_of(ImageOps.exif_transpose(image) if upright else image)
        values, orientation = deep
        if upright:
            values = _turned_upright(values, orientation or _orientation(open_image(io.BytesIO(encoded))))
    except _DECODING_ERRORS as error:
        raise BadImage(f"is damaged: {error}") from error
    return three_channels(values)


def decode_with_pillow(encoded: bytes, rule: PixelRule = EACH_PICTURE_ALONE) -> np.ndarray:
    """Decode an image file's bytes to upright pixels, [height, width, 3] uint8. Raises BadImage."""
    return rule.apply(decode_values(encoded))


def values_of(image: Image.Image) -> np.ndarray:
    """Return the values of a Pillow image of any mode, [height, width, 3]. They are uint8 unless it has more bits."""
    if image.mode.startswith(("I", "F")):
        return three_channels(np.asarray(image)[..., None])
    if image.mode == "P":
        # Pillow warns if a palette with transparency goes straight to RGB.
        image = image.convert("RGBA")
    return np.asarray(image.convert("RGB"))


def rgb_pixels(image: Image.Image, rule: PixelRule = EACH_PICTURE_ALONE) -> np.ndarray:
    """Return a Pillow image of any mode as [height, width, 3] uint8."""
    return rule.apply(values_of(image))


def three_channels(values: np.ndarray) -> np.ndarray:
    """Repeat grey and leave alpha out: from [height, width, 1 to 4] to [height, width, 3]."""
    return np.repeat(values[..., :1], 3, axis=-1) if values.shape[2] < 3 else values[..., :3]


def _orientation(image: Image.Image) -> int:
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def _turned_upright(values: np.ndarray, orientation: int) -> np.ndarray:
    if orientation not in _TURNED:
        return values
    swaps_axes, row_step, column_step = _UPRIGHT_STEPS[orientation]
    swapped = values.swapaxes(0, 1) if swaps_axes else values
    return swapped[::row_step, ::column_step]


def check(file: IO[bytes]) -> ImageCheck:
    """Decode a whole image, so that a bad one is found before training. Raises BadImage."""
    is_deep = may_be_deep(file.read(HEADER_BYTES))
    file.seek(0)
    # The header comes first, so that a large file of another kind is not read whole.
    image = None if is_deep else open_image(file)
    try:
        may_be_native = image is not None and image.format in _NATIVE_FORMATS and _orientation(image) not in _TURNED
        file.seek(0)
        encoded = file.read()
    except _DECODING_ERRORS as error:
        raise BadImage(f"is damaged: {error}") from error
    native = may_be_native and _decodes_natively(encoded)
    levels = Levels() if native else levels_of(decode_values(encoded))
    return ImageCheck(native, zlib.crc32(encoded), identity_of(encoded), levels)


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


def decode(
    encoded: tf.Tensor, native: tf.Tensor, window: Window | None = None, rule: PixelRule = EACH_PICTURE_ALONE
) -> tf.Tensor:
    """Decode an image in a graph.

    Args:
        encoded: The file's bytes, a scalar string.
        native: `ImageCheck.native` for this image, a scalar bool.
        window: Chooses the part to return. Of a JPEG, only that part is decoded. None means the whole image.
        rule: How a picture of more than 8 bits becomes uint8.

    Returns:
        [height, width, 3] uint8.
    """
    if window is None:
        return _decode_whole(encoded, native, rule)
    image = tf.cond(
        native & tf.io.is_jpeg(encoded),
        lambda: _decode_jpeg_window(encoded, window),
        lambda: cropped(_decode_whole(encoded, native, rule), window),
    )
    return tf.ensure_shape(image, [None, None, 3])


def _decode_whole(encoded: tf.Tensor, native: tf.Tensor, rule: PixelRule) -> tf.Tensor:
    decode_in_python = functools.partial(decode_with_pillow, rule=rule)
    image = tf.cond(
        native,
        lambda: _decode_natively(encoded),
        lambda: tf.numpy_function(decode_in_python, [encoded], tf.uint8, stateful=False),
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
