"""The readers of labelled images, and of compressed TFRecords."""

from __future__ import annotations

import io
import json
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import tensorflow as tf
from PIL import Image

from readers import Case
from tf_examples.config.recipe import DataSection
from tf_examples.data import tfrecords
from tf_examples.data.classification import ReadOptions, open_labelled_images


def picture(number: int, kind: str = "PPM", dtype: type = np.uint8) -> bytes:
    """Return a small image file."""
    file = io.BytesIO()
    Image.fromarray(np.random.default_rng(number).integers(0, 256, (8, 8)).astype(dtype)).save(file, kind)
    return file.getvalue()


def write_pictures(folder: Path, count: int, kind: str = "PPM", dtype: type = np.uint8) -> None:
    """Fill a new folder with numbered images."""
    folder.mkdir(parents=True)
    for number in range(count):
        (folder / f"{number}.{kind.lower()}").write_bytes(picture(number, kind, dtype))


def write_float_folders(folder: Path, count: int) -> None:
    """Write class folders of float TIFFs below a split's folder."""
    for name in ("cats", "dogs"):
        write_pictures(folder / "training_set" / name, count // 2, "TIFF", np.float32)


def write_csv(folder: Path, count: int) -> None:
    """Write Kaggle's layout, with several labels an image."""
    write_pictures(folder / "train", count)
    rows = [f"{number},{number % 7} {7 + number % 5}" for number in range(count)]
    (folder / "train.csv").write_text("\n".join(["id,labels", *rows]))


def write_json_lines(folder: Path, count: int) -> None:
    """Write an image folder of Hugging Face, with a number for each image."""
    write_pictures(folder / "train", count)
    rows = [json.dumps({"file_name": f"{number}.ppm", "score": number / 7}) for number in range(count)]
    (folder / "train" / "metadata.jsonl").write_text("\n".join(rows))


def write_parquet(folder: Path, count: int) -> None:
    """Write one shard of a hub data set."""
    images = [{"bytes": picture(number), "path": f"{number}.ppm"} for number in range(count)]
    table = pyarrow.table({"image": images, "label": np.arange(count) % 3})
    pyarrow.parquet.write_table(table, folder / "train-00000-of-00001.parquet", row_group_size=100)


def read_images(folder: Path, cache_dir: Path) -> None:
    """Find, check and index the images."""
    open_labelled_images(DataSection(dir=str(folder)), ReadOptions(cache_dir))


def write_gzip_records(folder: Path, count: int) -> None:
    """Write one compressed file of records of a kilobyte."""
    random = np.random.default_rng(0)
    with tf.io.TFRecordWriter(str(folder / "records.gz"), "GZIP") as writer:
        for _ in range(count):
            writer.write(random.bytes(1024))


def read_gzip_records(folder: Path, cache_dir: Path) -> None:
    """Unpack the file, and read it through."""
    tfrecords.unpacked(folder / "records.gz", cache_dir)
    for _ in tfrecords.scan(folder / "records.gz"):
        pass


CASES = [
    Case("pictures: class folders of float TIFFs", write_float_folders, read_images, usual_size=40),
    Case("pictures: listed in a CSV", write_csv, read_images, usual_size=80),
    Case("pictures: listed in JSON Lines", write_json_lines, read_images, usual_size=80),
    Case("pictures: Hugging Face Parquet", write_parquet, read_images, usual_size=80),
    Case("GZIP TFRecords", write_gzip_records, read_gzip_records, usual_size=2_000),
]
