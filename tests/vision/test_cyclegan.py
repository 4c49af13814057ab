"""CycleGAN's data, pool and predictions."""

import keras
import numpy as np
import pytest
from pictures import COLOURS, encoded, put
from PIL import Image
from support import distance, saved_state

import tf_examples
from tf_examples import UsageError
from tf_examples.cli.main import dispatch
from tf_examples.data import tfds
from tf_examples.models.generative.cyclegan import ImagePool


def test_the_pool_fills_then_trades():
    pool, images = ImagePool(2), np.arange(1.0, 4.0, dtype="float32").reshape(3, 1, 1, 1)
    pool.build((None, 1, 1, 1))
    assert np.ravel(pool.exchange(images, np.array([1, 0, 2]), np.ones(3, bool))).tolist() == [1, 2, 3]
    assert np.ravel(pool.exchange(10 * images, np.array([1, 0, 2]), np.array([True, False, True]))).tolist() == [
        1,
        20,
        30,
    ]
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
    assert len(pools) == 2 and all(pool[:3].min() >= 0 for pool in pools)
    dispatch(["predict", "--model_dir=whole", "--input=data/testB", "--set=translate_to=a"])
    expected = keras.saving.load_model("whole/model.keras").get_layer("to_a")(np.full((1, 16, 16, 3), COLOURS["blue"]))
    picture = np.asarray(Image.open("whole/predictions/0.a.png"))
    assert picture.shape == (10, 12, 3) and np.abs(picture.mean((0, 1)) - np.mean(expected, (0, 1, 2))).max() < 15


def test_the_tensorflow_datasets_layout_and_a_missing_set(capsys):
    library = tfds.import_tfds()
    features = {"image": library.features.Image(), "label": library.features.ClassLabel(names=["A", "B"])}
    splits = {
        name: [{"image": np.zeros((8, 8, 3), np.uint8), "label": 0}] * count
        for name, count in {"trainA": 2, "trainB": 4, "testA": 1, "testB": 1}.items()
    }
    config = library.download.DownloadConfig(try_download_gcs=False)
    library.dataset_builders.store_as_tfds_dataset(
        "pairs",
        "1.0.0",
        library.features.FeaturesDict(features),
        {k: list(enumerate(v)) for k, v in splits.items()},
        data_dir="data",
        download_config=config,
    )
    dispatch(["prepare", "--model=cyclegan", "--data_dir=data"])
    assert '"train_examples": 4' in capsys.readouterr().out
    put("half/trainA/0.jpg", encoded(COLOURS["red"]))
    with pytest.raises(UsageError, match="has no trainB"):
        tf_examples.train("cyclegan", recipe="tiny", data="half")
