"""Each on-disk format of labelled images: what it reads, and what it refuses."""

import functools
import os
import struct
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from pictures import COLOURS, cifar_batch, class_folders, encoded, imagenet_records, noise, put
from PIL import Image
from support import COMMAND, Job, cli, needs_mpirun, on_ranks, run, sample

import tf_examples
from tf_examples import UsageError
from tf_examples.config.recipe import DataSection
from tf_examples.data import tfds
from tf_examples.data.classification import LabelledImages, ReadOptions, open_labelled_images
from tf_examples.data.readers import Reader
from tf_examples.data.source import Columns
from tf_examples.registry import READERS

RED = COLOURS["red"]


def opened(folder="data", where=None, **options):
    return open_labelled_images(DataSection(dir=folder, **where or {}), ReadOptions(Path("cache"), **options))


def pictures_of(data, source):
    rows = source.fetch(np.arange(len(source)))
    columns = {
        key: tf.constant(column.tolist(), tf.int64 if column.dtype.kind == "i" else None)
        for key, column in rows.items()
    }
    return list(tf.data.Dataset.from_tensor_slices(columns).map(data.decode).as_numpy_iterator()), rows["y"]


def assert_colours_follow_labels(data, source, count):
    pictures, labels = pictures_of(data, source)
    assert len(pictures) == count
    for picture, label in zip(pictures, labels, strict=True):
        np.testing.assert_allclose(picture.mean((0, 1)), list(COLOURS.values())[label], atol=3)


@pytest.mark.parametrize(("train", "evaluation"), [("train", "val"), ("Training", "VALIDATION"), ("train", "test")])
def test_split_folders_in_any_letter_case(train, evaluation):
    class_folders(f"data/{train}")
    class_folders(f"data/{evaluation}", 2)
    data = opened()
    assert data.class_names == list(COLOURS)
    assert_colours_follow_labels(data, data.train, 12)
    assert_colours_follow_labels(data, data.eval, 6)


def test_validation_comes_before_test_and_two_candidates_are_named():
    for name, each in (("train", 3), ("val", 2), ("test", 1)):
        class_folders(f"data/{name}", each)
    assert len(opened().eval) == 6
    class_folders("data/validation")
    with pytest.raises(UsageError, match="val and validation"):
        opened()


def test_ordinary_files_of_every_kind_give_rgb():
    kinds = {
        "cmyk.jpg": encoded(RED, mode="CMYK"),
        "alpha.png": encoded(RED, "PNG", "RGBA"),
        "png_inside.JPEG": encoded(RED, "PNG"),
        "progressive.jpeg": encoded(RED, progressive=True),
        "deeper/é ü.WebP": encoded(RED, "WEBP", lossless=True),
        "scan.tiff": encoded(RED, "TIFF"),
        "old.bmp": encoded(RED, "BMP"),
    }
    for name, content in kinds.items():
        put(f"data/red/{name}", content)
    for stray in ("red/notes.txt", "red/Thumbs.db", "red/._cmyk.jpg", ".DS_Store", "__MACOSX/red/a.jpg", "README"):
        put(f"data/{stray}", b"no picture")
    put("data/shade/grey.jpg", encoded((90, 90, 90), mode="L"))
    Image.fromarray(np.full((10, 12), 90 * 257, np.uint16)).save("data/shade/sixteen_bits.png")
    data = opened()
    pictures, labels = pictures_of(data, data.train)
    assert (data.class_names, len(pictures)) == (["red", "shade"], len(kinds) + 2)
    for picture, label in zip(pictures, labels, strict=True):
        np.testing.assert_allclose(picture, np.broadcast_to([RED, (90, 90, 90)][label], (10, 12, 3)), atol=3)


def test_a_photo_taken_sideways_is_turned_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    put("data/red/photo.jpg", encoded(RED, exif=exif))
    data = opened()
    assert pictures_of(data, data.train)[0][0].shape == (12, 10, 3)


def test_bad_images_are_all_named_and_skipping_them_is_counted(capsys):
    class_folders("data")
    put("data/red/cut.jpg", noise()[:900])
    put("data/blue/empty.png", b"")
    with pytest.raises(UsageError, match=r"(?s)2 bad image.*empty.png is empty.*cut.jpg is damaged"):
        opened()
    data = opened(skip_bad=True)
    assert (len(data.train), data.skipped) == (12, {"bad images": 2})
    assert "skipped 2 bad image" in capsys.readouterr().err
    put("data/red/cut.jpg", noise())
    put("data/blue/empty.png", noise())
    assert len(opened().train) == 14


@pytest.mark.filterwarnings("ignore:Image size")
def test_an_enormous_image_is_refused_from_its_header():
    small = encoded(RED, "PNG")
    header = b"IHDR" + struct.pack(">II", 15_000, 15_000) + small[24:29]
    put("data/red/huge.png", small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:])
    with pytest.raises(UsageError, match=r"huge.png is 15000 x 15000, larger than the limit of 200 megapixels"):
        opened()


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ([], "--data_dir data does not exist"),
        (["notes.txt"], "no images, TFRecords or CIFAR-10 batches were found in data"),
        (["a.jpg"], "no class folders"),
        (["train/red/a.jpg", "val/rod/a.jpg"], "unknown class rod; did you mean red"),
        (["data_batch_1"], "pickled CIFAR-10"),
        (["data_batch_1.bin"], "data_batch_1.bin is empty or cut short"),
    ],
)
def test_folders_that_hold_no_usable_data(files, words):
    for name in files:
        put(f"data/{name}", encoded(RED))
    with pytest.raises(UsageError, match=words):
        opened()


def test_cifar_batches():
    cifar_batch("data/cifar-10-batches-bin/data_batch_1.bin", [0, 1])
    cifar_batch("data/cifar-10-batches-bin/data_batch_2.bin", [2, 2, 0])
    test = cifar_batch("data/cifar-10-batches-bin/test_batch.bin", [1])
    data = opened()
    assert_colours_follow_labels(data, data.train, 5)
    assert_colours_follow_labels(data, data.eval, 1)
    cifar_batch(test, [1, 10])
    with pytest.raises(UsageError, match=r"test_batch.bin: record 1 has the label 10, outside 0..9"):
        opened()


def test_the_real_cifar_sample():
    data = opened(str(sample("cifar10")))
    assert set(data.eval.fetch(np.arange(len(data.eval)))["y"]) == set(range(10))


@pytest.mark.parametrize("folders", [("", ""), ("train/", "validation/")])
def test_imagenet_records(folders):
    imagenet_records(f"data/{folders[0]}train-00000-of-00002", [1, 2, 3])
    imagenet_records(f"data/{folders[0]}train-00001-of-00002", [3, 1])
    imagenet_records(f"data/{folders[1]}validation-00000-of-00001", [2])
    data = opened()
    assert len(data.class_names) == 1000
    assert_colours_follow_labels(data, data.train, 5)
    assert_colours_follow_labels(data, data.eval, 1)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda whole: whole[:-9], "record 2 at byte .* is cut short"),
        (lambda whole: whole[:-30] + b"?" + whole[-29:], "record 2 at byte .* fails its checksum"),
        (lambda whole: b"\xff" * 8 + whole[8:], "record 0 at byte 0 is cut short or damaged"),
    ],
)
def test_damaged_records(change, words):
    path = imagenet_records("data/train-00000-of-00001", [1, 2, 3])
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(UsageError, match=f"train-00000-of-00001.*{words}"):
        opened()


@pytest.mark.parametrize(
    ("labels", "picture", "words"),
    [
        ([1, 1001], None, r"record 1 has the label 1001, outside 1..1000"),
        ([1], noise()[:900], "the image of record 0 is damaged"),
    ],
    ids=["label", "image"],
)
def test_records_with_bad_contents(labels, picture, words):
    imagenet_records("data/train-00000-of-00001", labels, picture)
    with pytest.raises(UsageError, match=words):
        opened()


def test_splits_in_two_formats_are_refused():
    class_folders("data/train")
    imagenet_records("data/val/val-00000-of-00001", [1])
    with pytest.raises(UsageError, match=r"different formats \(class_folders and imagenet_records"):
        opened()


def test_a_registered_reader_is_given_the_splits_that_it_recognises(monkeypatch):
    def read(train, evaluation, options):
        sources = [Columns(dict(np.load(paths[0]))) for paths in (train, evaluation)]
        return LabelledImages(*sources, class_names=list(COLOURS), shape=(2, 2, 3))

    monkeypatch.setattr(READERS, "_entries", dict(READERS._entries))
    READERS.add("npz_images", Reader(lambda path: path.suffix == ".npz", read), kind="labelled_images")
    for name, labels in (("first", [0, 1, 2]), ("second", [2])):
        colours = np.array(list(COLOURS.values()), np.uint8)[labels]
        np.savez(name, x=np.tile(colours[:, None, None], (2, 2, 1)), y=labels)
    data = opened(None, where={"train": "first.npz", "eval": "second.npz"})
    assert_colours_follow_labels(data, data.train, 3)
    assert_colours_follow_labels(data, data.eval, 1)


@functools.cache
def swatches():
    library = tfds.import_tfds()

    class Swatches(library.core.GeneratorBasedBuilder):
        VERSION = library.core.Version("1.0.0")
        pkg_dir_path = Path.cwd()
        code_path = None

        def _info(self):
            features = {"image": library.features.Image(), "label": library.features.ClassLabel(names=list(COLOURS))}
            return library.core.DatasetInfo(builder=self, features=library.features.FeaturesDict(features))

        def _split_generators(self, _):
            return {"train": self._generate_examples(9), "test": self._generate_examples(3)}

        def _generate_examples(self, count):
            for number in range(count):
                colour = list(COLOURS.values())[number % 3]
                yield number, {"image": np.full((8, 8, 3), colour, np.uint8), "label": number % 3}

    return Swatches


def prepared_tfds(root, file_format):
    config = tfds.import_tfds().download.DownloadConfig(try_download_gcs=False)
    swatches()(data_dir=root, file_format=file_format).download_and_prepare(download_config=config)


@pytest.mark.parametrize("file_format", ["tfrecord", "array_record"])
def test_tensorflow_datasets_by_folder_and_by_name_with_no_cloud_look_up(file_format, monkeypatch):
    prepared_tfds("data", file_format)
    switches = tfds.import_tfds().core.utils.gcs_utils
    # Reading must switch them off again. Until it has, a look-up fails the test before anything is sent.
    monkeypatch.setattr(switches, "gcs_path", lambda *_: pytest.fail("a cloud path was made"))
    monkeypatch.setattr(switches, "_is_gcs_disabled", False)
    for data in (opened(), opened("data/swatches/1.0.0"), opened(where={"dataset": "swatches"})):
        assert data.class_names == list(COLOURS)
        assert_colours_follow_labels(data, data.train, 9)
        assert_colours_follow_labels(data, data.eval, 3)
    assert switches._is_gcs_disabled and os.environ["NO_GCE_CHECK"] == "true"
    with pytest.raises(UsageError, match="did you mean cifar10"):
        opened(None, where={"dataset": "cifar1O"})


@pytest.mark.slow
def test_unsplit_data_is_held_out_for_training_and_read_whole_otherwise(capsys):
    before = sorted(class_folders("data", 10).rglob("*"))
    trained = tf_examples.train("resnet", recipe="tiny", data="data", steps=1, model_dir="run")
    assert "holding out 3 of 30" in capsys.readouterr().err
    assert tf_examples.evaluate(model_dir="run")["metrics"] == pytest.approx(trained["metrics"])
    assert tf_examples.evaluate(model_dir="run", data=class_folders("other", 5))["examples"] == 15
    assert sorted(Path("data").rglob("*")) == before


@pytest.mark.exhaustive
@pytest.mark.slow
def test_jobs_that_prepare_together_build_the_index_once_even_after_a_kill():
    class_folders("data", 300)
    command = [*COMMAND, "prepare", "--data_dir=data", "--cache_dir=cache"]
    with Job(command) as killed:
        killed.wait_until(lambda: any(Path("cache").glob("*.lock")))
    for index in Path("cache").glob("*.npz"):
        index.write_bytes(index.read_bytes()[:100])
    with Job(command) as first, Job(command) as second:
        assert first.result == second.result
    assert first.result["train_examples"] == 810
    assert (first.stderr + second.stderr).count("checking 900 images") == 1


@pytest.mark.exhaustive
@pytest.mark.slow
@needs_mpirun
def test_31_records_in_two_files_feed_three_ranks_to_the_exact_step():
    imagenet_records("data/train-00000-of-00002", [1, 2] * 10)
    imagenet_records("data/train-00001-of-00002", [3] * 11)
    imagenet_records("data/validation-00000-of-00001", [1, 2, 3, 1])
    call = {"model": "cifar_cnn", "recipe": "tiny", "data_dir": "data", "steps": 7, "set": {"data.num_classes": 3}}
    (result,) = on_ranks(3, [call])
    assert (result["step"], result["examples"], result["world_size"]) == (7, 4, 3)


@pytest.mark.exhaustive
@pytest.mark.slow
def test_memory_stays_flat_when_the_data_grows_tenfold():
    peaks = []
    for count in (300, 3000):
        size = imagenet_records(f"data{count}/train-00000-of-00001", [1] * count, noise(360)).stat().st_size
        flags = [f"--data_dir=data{count}", f"--steps={count // 100}", "--batch_size=100", "--cache_dir=cache"]
        peaks.append(cli("benchmark", "--model=cifar_cnn", "--recipe=tiny", *flags).result["peak_memory_mb"])
    assert size >> 20 > 200 and peaks[1] - peaks[0] < 60


@pytest.mark.slow
def test_no_address_outside_this_host_is_needed():
    """In a network namespace of its own, which has no route at all."""
    if run(["unshare", "--net", "true"]).wait():
        pytest.skip("making a network namespace needs root")
    prepared_tfds("data", "tfrecord")
    command = ["unshare", "--net", sys.executable, "-m", "tf_examples", "train", "--model=cifar_cnn", "--recipe=tiny"]
    job = run([*command, "--data_dir=data"])
    assert job.result["examples"] == 3
    assert "://" not in job.stderr
