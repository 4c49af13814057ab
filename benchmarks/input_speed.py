"""Times ResNet-50's input: the step on real files against synthetic data, and the pipeline alone against plain tf.data.

    python benchmarks/input_speed.py --samples=DIR [--rounds=5]

The JPEG files are those of DIR/imagenet-sample/images, and the TFRecords are written from them.
"""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from turns import SYNTHETIC_IMAGES, Contender, Spread, Step, engine_step, engine_trainer, finish, serve

STEP_BATCH, PIPELINE_BATCH = 16, 50
LEAST_OF_SYNTHETIC, LEAST_OF_PLAIN = 0.95, 0.9
# The least share of a perfect speed-up, from one core to all.
LEAST_SCALING = 0.75
_SHARDS = 4


def write_records(images: Path, folder: Path) -> None:
    import tensorflow as tf

    paths = sorted(images.glob("*/*"))
    for shard in range(_SHARDS):
        with tf.io.TFRecordWriter(str(folder / f"train-{shard:05}-of-{_SHARDS:05}")) as writer:
            for label, path in list(enumerate(paths, 1))[shard::_SHARDS]:
                example = tf.train.Example()
                example.features.feature["image/encoded"].bytes_list.value.append(path.read_bytes())
                example.features.feature["image/class/label"].int64_list.value.append(label)
                writer.write(example.SerializeToString())


def our_pipeline(flags: dict[str, Any]) -> Step:
    return engine_trainer(flags).next_batches


def plain_pipeline(flags: dict[str, Any]) -> Step:
    """As TensorFlow's guide to tf.data advises: decode only the crop, in parallel, and prefetch."""
    import tensorflow as tf

    def prepare(encoded: tf.Tensor, label: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        start, size, _ = tf.image.sample_distorted_bounding_box(
            tf.io.extract_jpeg_shape(encoded),
            tf.zeros([1, 0, 4]),
            min_object_covered=0.0,
            use_image_if_no_bounding_boxes=True,
        )
        image = tf.io.decode_and_crop_jpeg(encoded, tf.concat([start[:2], size[:2]], 0), channels=3)
        return tf.image.resize(tf.image.random_flip_left_right(image), [224, 224]), label

    def from_record(record: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        kinds = {"image/encoded": tf.string, "image/class/label": tf.int64}
        parsed = tf.io.parse_single_example(record, {key: tf.io.FixedLenFeature([], kinds[key]) for key in kinds})
        return prepare(*(parsed[key] for key in kinds))

    def from_file(label: tf.Tensor, path: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return prepare(tf.io.read_file(path), label)

    folder, tuned = Path(flags["data_dir"]), tf.data.AUTOTUNE
    if records := sorted(map(str, folder.glob("train-*"))):
        data = (
            tf.data.TFRecordDataset(records, num_parallel_reads=_SHARDS).repeat().shuffle(200).map(from_record, tuned)
        )
    else:
        files = tf.data.Dataset.from_tensor_slices(sorted(map(str, folder.glob("*/*"))))
        data = files.enumerate().shuffle(200).repeat().map(from_file, tuned)
    # A small buffer, or the turn would start with batches that were made while the others ran.
    return iter(data.batch(flags["batch_size"], drop_remainder=True).prefetch(2)).__next__


STEPS = {"step": engine_step, "tf-examples": our_pipeline, "tf.data": plain_pipeline}


def speeds(cases: dict[str, tuple[str, dict[str, Any]]], cores: int, rounds: int, seconds: float) -> dict[str, Spread]:
    """Examples a second of each (contender, flags), on the first `cores` cores."""
    contenders = {
        name: Contender(__file__, [f"--contender={kind}", f"--cores={cores}"]) for name, (kind, _) in cases.items()
    }
    found: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(rounds):
        for name, (_, flags) in cases.items():
            found[name].append(flags["batch_size"] / contenders[name].time(flags, seconds)["seconds"])
    for contender in contenders.values():
        contender.close()
    return {name: Spread(values) for name, values in found.items()}


def compare(sources: dict[str, str], rounds: int) -> list[str]:
    """Prints the two tables, and returns the targets that were missed."""
    base, every, missed = {"model": "resnet50", "accumulation_steps": 1}, len(os.sched_getaffinity(0)), []
    data = {"synthetic": {"dataset": "synthetic", "set": SYNTHETIC_IMAGES}}
    data |= {name: {"data_dir": folder, "set": {"data.num_classes": 1000}} for name, folder in sources.items()}
    steps = speeds({name: ("step", base | data[name] | {"batch_size": STEP_BATCH}) for name in data}, every, rounds, 4)
    print("| Training from | Examples/s (range) | Share of synthetic |\n|---|---|---|")
    for name, speed in steps.items():
        print(f"| {name} | {speed} | {(share := speed.over(steps['synthetic'])):.0%} |", flush=True)
        missed += [f"training from {name}"] * (share < LEAST_OF_SYNTHETIC)

    print("\n| Pipeline alone | Cores | tf-examples, examples/s | Plain tf.data | Ours / plain |\n" + "|---" * 5 + "|")
    for name in sources:
        flags, ours = base | data[name] | {"batch_size": PIPELINE_BATCH}, {}
        for cores in sorted({1, every}):
            found = speeds({kind: (kind, flags) for kind in ("tf-examples", "tf.data")}, cores, rounds, 3)
            ours[cores], ratio = found["tf-examples"], found["tf-examples"].over(found["tf.data"])
            print(f"| {name} | {cores} | {ours[cores]} | {found['tf.data']} | {ratio:.2f} |", flush=True)
            missed += [f"the pipeline from {name} on {cores} core(s)"] * (ratio < LEAST_OF_PLAIN)
        missed += [f"scaling from {name}"] * (ours[every].median < LEAST_SCALING * every * ours[1].median)
    return missed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", default=".", help="the folder that holds imagenet-sample")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--contender", choices=STEPS, help=argparse.SUPPRESS)
    parser.add_argument("--cores", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.contender:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.cores])
        serve(STEPS[options.contender])
    images = Path(options.samples, "imagenet-sample", "images")
    if not images.is_dir():
        sys.exit(f"{images} is not a folder; give --samples")
    with tempfile.TemporaryDirectory() as records:
        write_records(images, Path(records))
        finish(compare({"JPEG files": str(images), "TFRecords": records}, options.rounds))


if __name__ == "__main__":
    main()
