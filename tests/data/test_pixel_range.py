"""Pictures of any bit depth keep their contrast, by one rule for the whole data set."""

import io

import imagecodecs
import numpy as np
import pytest
import tensorflow as tf
import tifffile
from PIL import Image

from tf_examples.data import images
from tf_examples.data.image_files import count_passed_over, list_folder
from tf_examples.data.pixel_range import decide_rule, levels_of

GREY = np.arange(256, dtype=np.uint8).reshape(8, 32)
COLOUR = np.stack([GREY, GREY[::-1], GREY[:, ::-1]], axis=-1)


def tiff(values, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, values, photometric="rgb" if values.ndim == 3 else "minisblack", **options)
    return file.getvalue()


def saved(values, kind, **options):
    file = io.BytesIO()
    Image.fromarray(values).save(file, kind, **options)
    return file.getvalue()


def twelve_bits(pixels):
    return np.rint(pixels * (4095 / 255)).astype(np.uint16)


FILES = {
    "16-bit png": (saved(GREY * np.uint16(257), "PNG"), GREY),
    "12 bits in a grey png": (saved(twelve_bits(GREY), "PNG"), GREY),
    "12 bits in a colour png": (imagecodecs.png_encode(twelve_bits(COLOUR)), COLOUR),
    "12 bits in a colour tiff with lzw": (tiff(twelve_bits(COLOUR), compression="lzw"), COLOUR),
    "8 bits in 16": (tiff(GREY.astype(">u2")), GREY),
    "float to 1": (saved(GREY / np.float32(255), "TIFF"), GREY),
    "double, in planes": (tiff(np.moveaxis(COLOUR / 255, -1, 0), planarconfig="separate"), COLOUR),
    "half": (tiff((GREY / 255).astype(np.float16)), GREY),
    "temperatures": (tiff(GREY / 25 + 280), GREY),
    "signed": (tiff(GREY * np.int16(8) - 1024), GREY),
    "signed bytes": (tiff((GREY - np.int16(128)).astype(np.int8)), GREY),
    "32 bits": (tiff(GREY * np.uint32(10_000_000)), GREY),
}


@pytest.mark.parametrize("name", FILES)
def test_a_deep_picture_gives_the_pixels_that_it_was_made_from(name):
    encoded, expected = FILES[name]
    check = images.check(io.BytesIO(encoded))
    rule = decide_rule("auto", {}, [check.levels])
    in_graph = tf.function(
        lambda: images.decode(tf.constant(encoded), tf.constant(check.native), rule=rule), autograph=False
    )
    pixels = in_graph()
    np.testing.assert_array_equal(pixels, images.three_channels(np.atleast_3d(expected)))


def test_a_dim_picture_stays_dimmer_than_a_bright_one_and_a_stored_run_keeps_its_rule():
    bright = twelve_bits(GREY)
    dim = bright // 8
    rule = decide_rule("auto", {}, [levels_of(dim), levels_of(GREY), levels_of(bright)])
    assert rule.apply(dim).max() == 32
    assert rule.apply(GREY) is GREY
    assert decide_rule("auto", rule.to_json(), [levels_of(dim)]) == rule
    assert decide_rule((0, 511), {}).apply(dim).max() == 255


def test_hot_pixels_and_missing_values_do_not_darken_the_rest():
    hot = np.tile(twelve_bits(GREY), (8, 2))
    hot[0, 0] = 65535
    assert decide_rule("auto", {}, [levels_of(hot)]).ranges == {"integer": (0, 4095)}
    holes = (GREY / 255).astype(np.float32)
    holes[0, :4] = [np.nan, np.inf, -3.4e38, -9999]
    pixels = images.decode_with_pillow(tiff(holes, extratags=[(42113, "s", 0, "-9999")]))
    np.testing.assert_array_equal(pixels[1:, :, 0], GREY[1:])
    assert not pixels[0, :4].any()


def test_runs_of_format_1_keep_the_high_byte_and_clip_floats():
    rule = decide_rule("high_byte", {})
    np.testing.assert_array_equal(rule.apply(twelve_bits(GREY)), twelve_bits(GREY) >> 8)
    floats = GREY * np.float32(1.7) - 20
    np.testing.assert_array_equal(rule.apply(floats), Image.fromarray(floats).convert("L"))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_picture_is_turned_as_an_ordinary_one_is(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    expected = images.decode_with_pillow(saved(GREY, "PNG", exif=exif))
    deep = GREY * np.uint16(257)
    for encoded in (saved(deep, "PNG", exif=exif), tiff(deep, extratags=[(274, "H", 1, orientation)])):
        np.testing.assert_array_equal(images.decode_with_pillow(encoded), expected)


def test_deep_files_that_are_no_pictures_are_bad():
    bands = tiff(np.zeros((8, 8, 13), np.uint16), planarconfig="contig")
    with pytest.raises(images.BadImage, match="13 bands"):
        images.check(io.BytesIO(bands))
    for name in ("16-bit png", "signed"):
        with pytest.raises(images.BadImage, match="damaged"):
            images.check(io.BytesIO(FILES[name][0][:60]))


def test_avif_is_read_other_pictures_are_bad_and_the_rest_is_counted(tmp_path):
    pixels = images.decode_with_pillow(saved(GREY, "AVIF", quality=100))
    np.testing.assert_allclose(pixels[..., 0], GREY, atol=3)
    for name in ("a.avif", "b.jxl", "c.DCM", "d.jpg", "d.CR2", "e.txt", "f.txt", ".DS_Store"):
        (tmp_path / name).touch()
    listing = list_folder(tmp_path)
    assert [path.name for path in listing.images] == ["a.avif", "b.jxl", "c.DCM", "d.jpg"]
    assert count_passed_over(listing.others) == {"files passed over (.cr2)": 1, "files passed over (.txt)": 2}
