"""CycleGAN's data, pool and predictions."""

from pathlib import Path

import keras
import numpy as np
import pytest
from pictures import COLOURS, encoded, put
from PIL import Image
from support import distance, saved_state
from task_parts import TaskParts

import tf_examples
from tf_examples import UsageError
from tf_examples.cli.main import dispatch
from tf_examples.data import tfds
from tf_examples.models.generative.cyclegan import ImagePool


def test_the_pool_fills_then_trades():
    pool = ImagePool(2)
    pool.build((None, 1, 1, 1))
    images = np.float32([1, 2, 3]).reshape(3, 1, 1, 1)
    # The last slot is out of range.
    slots = np.array([1, 0, 2])

    returned = pool.exchange(images, slots, swap=np.array([True, True, True]))
    assert np.ravel(returned).tolist() == [1, 2, 3]
    returned = pool.exchange(10 * images, slots, swap=np.array([True, False, True]))
    assert np.ravel(returned).tolist() == [1, 20, 30]
    assert np.ravel(pool.images).tolist() == [2, 10]


@pytest.mark.slow
def test_folders_train_resume_with_their_pool_and_translate():
    for name, colour, count in (("trainA", "red", 5), ("trainB", "blue", 3), ("testA", "red", 2), ("testB", "blue", 1)):
        for number in range(count):
            put(f"data/{name}/{number}.jpg", encoded(COLOURS[colour]))
    flags = {"recipe": "tiny", "data": "data"}
    assert tf_examples.train("cyclegan", **flags, steps=4, model_dir="whole")["examples"] == 2
    for steps in (2, 4):
        tf_examples.train("cyclegan", **flags, steps=steps, model_dir="halves")
    assert distance("whole", "halves") < 1e-3
    pools = [array for array in saved_state("halves").values() if array.shape == (4, 16, 16, 3)]
    assert len(pools) == 2
    assert all(pool[:3].min() >= 0 for pool in pools)

    dispatch(["predict", "--model_dir=whole", "--input=data/testB", "--set=translate_to=a"])
    generator = keras.saving.load_model("whole/model.keras").get_layer("to_a")
    expected = generator(np.full((1, 16, 16, 3), COLOURS["blue"]))
    translated = np.asarray(Image.open("whole/predictions/0.a.png"))
    assert translated.shape == (10, 12, 3)
    assert np.abs(translated.mean((0, 1)) - np.mean(expected, (0, 1, 2))).max() < 15


def test_paths_and_arrays_give_what_the_command_writes():
    predictor = TaskParts("cyclegan", dataset="synthetic").predictor
    noise = np.random.default_rng(0).integers(0, 256, (21, 35, 3), np.uint8)
    Image.fromarray(noise).save("noise.png")
    predictor.predict_files([Path("noise.png")], Path())
    for result in predictor.predict(["noise.png", noise]):
        assert result["domain"] == "b"
        np.testing.assert_array_equal(result["image"], Image.open("noise.b.png"))

    with pytest.raises(UsageError, match="input 1: an image should be"):
        predictor.predict([noise, np.zeros(5)])
    with pytest.raises(UsageError, match="takes a list"):
        predictor.predict("noise.png")


def test_the_tensorflow_datasets_layout(capsys):
    library = tfds.import_tfds()
    features = {"image": library.features.Image(), "label": library.features.ClassLabel(names=["A", "B"])}
    example = {"image": np.zeros((8, 8, 3), np.uint8), "label": 0}
    sizes = {"trainA": 2, "trainB": 4, "testA": 1, "testB": 1}
    library.dataset_builders.store_as_tfds_dataset(
        "pairs",
        "1.0.0",
        library.features.FeaturesDict(features),
        {split: list(enumerate([example] * size)) for split, size in sizes.items()},
        data_dir="data",
        download_config=library.download.DownloadConfig(try_download_gcs=False),
    )
    dispatch(["prepare", "--model=cyclegan", "--data_dir=data"])
    assert '"train_examples": 4' in capsys.readouterr().out


def test_a_missing_set_is_named():
    put("half/trainA/0.jpg", encoded(COLOURS["red"]))
    with pytest.raises(UsageError, match="has no trainB"):
        tf_examples.train("cyclegan", recipe="tiny", data="half")
