"""Labelled images as competitions, labelling tools and the Hugging Face hub lay them out."""

import gzip
import itertools
import json
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import tensorflow as tf
from pictures import encoded, imagenet_records, put

from tf_examples import UsageError
from tf_examples.config.recipe import DataSection
from tf_examples.data.classification import ReadOptions, open_labelled_images

SHADES = itertools.count()


def picture():
    shade = next(SHADES)
    return encoded((shade % 256, shade // 256, 0), "PNG", size=(2, 2))


def pictures(*names):
    for name in names:
        put(f"data/{name}", picture())


def table(name, *lines):
    put(f"data/{name}", "\n".join(lines).encode())


def opened(where=None, **options):
    return open_labelled_images(DataSection(**where or {"dir": "data"}), ReadOptions(Path("cache"), **options))


def labels(data, split="train"):
    """Each image's label, by its path in the data's folder."""
    source = data.train if split == "train" else data.eval
    rows = source.fetch(np.arange(len(source)))
    found = {}
    for path, label in zip(rows["path"], rows["y"], strict=True):
        if data.label_kind == "single":
            value = data.class_names[label]
        elif data.label_kind == "multiple":
            value = [data.class_names[index] for index in np.flatnonzero(label)]
        else:
            value = label.tolist()
        found[path.decode().removeprefix("data/")] = value
    return found


@pytest.mark.parametrize(
    ("train", "evaluation", "is_test"),
    [
        ("training_set", "test_set", True),
        ("training_set/training_set", "test_set/test_set", True),
        ("archive/pets/train", "archive/pets/test", True),
        ("seg_train/seg_train", "seg_test/seg_test", True),
        ("TrainingData", "Validation Images", False),
        ("train2017/images", "val2017/images", False),
    ],
)
def test_a_folder_of_a_split_is_never_a_class(train, evaluation, is_test):
    pictures(f"{train}/cats/1.png", f"{train}/dogs/1.png", f"{evaluation}/dogs/1.png")
    data = opened()
    assert labels(data) == {f"{train}/cats/1.png": "cats", f"{train}/dogs/1.png": "dogs"}
    assert labels(data, "eval") == {f"{evaluation}/dogs/1.png": "dogs"}
    assert data.eval_is_test == is_test


@pytest.mark.parametrize("names", [["bullet_train", "bus"], ["car", "train"], ["bus", "test_tube", "train_station"]])
def test_a_class_may_have_a_splits_word_in_its_name(names):
    pictures(*(f"{name}/1.png" for name in names))
    assert opened().class_names == names


def test_unlabelled_images_and_other_files_are_counted():
    pictures("train/a/1.png", "train/b/1.png", "test/unknown/1.png", "seg_pred/seg_pred/1.png", "train/loose.png")
    table("train/a/notes.md", "x")
    data = opened()
    assert (len(data.train), data.eval, data.eval_is_test) == (2, None, False)
    assert data.skipped == {"images without a label": 3, "files passed over (.md)": 1}


@pytest.mark.parametrize("folders", [["images"], ["train", "test"], ["images", "masks"], ["train_images", "extra"]])
def test_folders_of_pictures_without_labels_are_refused(folders):
    pictures(*(f"{folder}/1.png" for folder in folders))
    with pytest.raises(UsageError, match=r"no class folders|not as a class"):
        opened()


def test_runs_of_format_1_keep_their_classes_and_their_files():
    pictures("training_set/cats/1.png", "test_set/cats/1.png", "test_set/cats/2.avif")
    data = opened(layout="format_1")
    assert (data.class_names, len(data.train)) == (["test_set", "training_set"], 2)


def test_classes_in_the_names_of_files():
    pictures("train/cat.0.png", "train/dog.0.png", "test1/1.png")
    assert labels(opened()) == {"train/cat.0.png": "cat", "train/dog.0.png": "dog"}


@pytest.mark.parametrize("folder", ["train", "train_images", "train/train", "images"])
@pytest.mark.parametrize("cells", [("007", "8"), ("007.png", "8.png"), ("7", "8.0"), (r"C:\my\007.PNG", "./8.jpg")])
def test_kaggles_layout(folder, cells):
    pictures(f"{folder}/007.png", f"{folder}/8.png", "test/8.png", "test/9.png")
    table("train.csv", "id,breed", f"{cells[0]},sea lion", f"{cells[1]},pug")
    table("test.csv", "id", "8", "9")
    table("sample_submission.csv", "id,breed", "8,pug", "9,pug")
    data = opened()
    assert labels(data) == {f"{folder}/007.png": "sea lion", f"{folder}/8.png": "pug"}
    assert (data.eval, data.skipped) == (None, {"images without a label": 2})


@pytest.mark.parametrize(
    ("header", "cells", "expected"),
    [
        ("label", ["10", "2", "2.0"], ["10", "2", "2"]),
        ("label", ["Cat", "cat", "cat "], ["cat", "cat", "cat"]),
        ("labels", ["tumor", "no tumor", "tumor"], ["tumor", "no tumor", "tumor"]),
        ("label", ["dog", "hot dog", "cat"], ["dog", "hot dog", "cat"]),
        ("label", ["b a", "a", "b"], [["a", "b"], ["a"], ["b"]]),
        (
            "tags",
            ["clear primary", "clear primary water", ""],
            [["clear", "primary"], ["clear", "primary", "water"], []],
        ),
        ("Target", ["16 0", "7", "1 7"], [["0", "16"], ["7"], ["1", "7"]]),
        ("finding", ["No Finding", "Mass|Edema", "Mass"], [["No Finding"], ["Edema", "Mass"], ["Mass"]]),
        ("genre", ["\"['b c', 'a']\"", "['a']", "[]"], [["a", "b c"], ["a"], []]),
        ("a,b", ["1,0", "1,1", "0,0"], [["a"], ["a", "b"], []]),
        ("a,b", ["1,0", "0,1", "0.0,1.0"], ["a", "b", "b"]),
        ("b,a", ["1.000e+00,0.000e+00", "1,1", "0,0"], [["b"], ["a", "b"], []]),
        ("label", ["1.0e+00", "1.2e+01", "1"], ["1", "12", "1"]),
        ("score", ["0.5", "-2", "1e1"], [[0.5], [-2], [10]]),
        ("age", ["31", "4", "77"], [[31], [4], [77]]),
        ("width,source,diagnosis", ["2,x,0", "2,y,4", "2,y,1"], ["0", "4", "1"]),
    ],
)
def test_the_kind_of_label_follows_from_the_cells(header, cells, expected):
    pictures("0.png", "1.png", "2.png")
    table("labels.csv", f"image,{header}", *(f"{number}.png,{cell}" for number, cell in enumerate(cells)))
    assert list(labels(opened()).values()) == expected


def test_the_sample_submission_or_a_setting_chooses_among_columns():
    pictures("train/a.png", "train/b.png")
    table("train.csv", "Id,Eyes,Blur,Pawpularity", "a,0,1,63", "b,1,1,42")
    with pytest.raises(UsageError, match=r"any of Eyes, Blur, Pawpularity.*data.label"):
        opened()
    assert list(labels(opened(label=["eyes"])).values()) == ["0", "1"]
    table("sample_submission.csv", "Id,Pawpularity", "c,67.75")
    assert list(labels(opened()).values()) == [[63], [42]]


def test_a_table_is_not_passed_over_for_the_folders_beside_it():
    pictures("batch1/a.png", "batch2/b.png", "batch2/c.png")
    table("index.csv", ",path,label,split", "0,batch1/a.png,x,train", "1,b.png,y,train", "2,c.png,x,test")
    data = opened()
    assert labels(data) == {"batch1/a.png": "x", "batch2/b.png": "y"}
    assert (labels(data, "eval"), data.eval_is_test) == ({"batch2/c.png": "x"}, True)


def test_labels_that_name_no_image_are_not_passed_over_but_a_list_of_classes_is():
    pictures("a/x1.png", "a/x2.png", "b/x3.png")
    table("labels.csv", "id,label", "1,p", "2,q", "3,p")
    with pytest.raises(UsageError, match=r"no column of data/labels.csv names images"):
        opened()
    assert opened(layout="class_folders").class_names == ["a", "b"]
    table("labels.csv", "id,label", "0,a", "1,b")
    assert opened().class_names == ["a", "b"]


def test_a_slip_among_numbers_is_named_and_a_total_is_no_image():
    pictures("a.png", "b.png", "c.png")
    table("scores.csv", "id,score,Remarks", "a,0.5,fine", "b,1.5,", "c,2.5,", "Total,4.5,")
    assert list(labels(opened()).values()) == [[0.5], [1.5], [2.5]]
    table("scores.csv", "id,score", "a,0.5", "b,#DIV/0!", "c,2.5")
    with pytest.raises(UsageError, match="line 3: '#DIV/0!' in score"):
        opened()


def test_class_folders_for_training_and_a_headerless_table_for_validation():
    pictures("train/n1/images/a.png", "train/n2/images/b.png", "val/images/v0.png", "val/images/v1.png")
    table("val/val_annotations.txt", "v0.png\tn2\t0\t5", "v1.png\tn1\t3\t7")
    assert labels(opened(), "eval") == {"val/images/v0.png": "n2", "val/images/v1.png": "n1"}


def test_roboflows_classes():
    pictures("train/a.png", "train/b.png", "valid/a.png")
    table("train/_classes.csv", "filename, label, text", "a.png, 1, 1", "b.png, 0, 1")
    table("valid/_classes.csv", "filename, text", "a.png, 1")
    data = opened()
    assert labels(data) == {"train/a.png": ["label", "text"], "train/b.png": ["text"]}
    assert labels(data, "eval") == {"valid/a.png": ["text"]}


def test_hugging_faces_metadata():
    pictures("train/a.png", "train/b.png", "test/a.png")
    table("train/metadata.jsonl", '{"file_name": "a.png", "label": ["y", "x"]}', '{"file_name": "b.png", "label": []}')
    table("test/metadata.jsonl", '{"file_name": "a.png", "label": ["x"]}')
    data = opened()
    assert labels(data) == {"train/a.png": ["x", "y"], "train/b.png": []}
    named = opened({"train": "data/train", "eval": "data/test/metadata.jsonl"})
    assert labels(data, "eval") == labels(named, "eval") == {"test/a.png": ["x"]}


def test_missing_repeated_and_contradictory_rows():
    pictures("train/1.png", "train/2.png", "train/4.png", "test/1.png", "test/3.png")
    table("train.csv", "id,label", "1,a", "2,b", "3,a", "2,b", "4,")
    with pytest.raises(UsageError, match=r"(?s)1 listed image.*line 4 \(3\)"):
        opened()
    expected = {"images without a label": 3, "rows that repeat another": 1, "listed images that are missing": 1}
    assert opened(skip_bad=True).skipped == expected
    table("train.csv", "id,label", "1,a", "2,b", "2,a")
    with pytest.raises(UsageError, match=r"line 4.*another label on line 3"):
        opened()


def shard(path, values):
    """Write what the `datasets` library writes for an Image and a ClassLabel, and return the images' bytes."""
    files = [picture() for _ in values]
    features = {"image": {"_type": "Image"}, "labels": {"names": ["rust", "healthy"], "_type": "ClassLabel"}}
    rows = pyarrow.table({"image": [{"bytes": file, "path": "a.png"} for file in files], "labels": values})
    rows = rows.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    put(path, b"")
    if path.endswith(".parquet"):
        pyarrow.parquet.write_table(rows, path, row_group_size=2)
    else:
        with pyarrow.ipc.new_stream(path, rows.schema) as writer:
            writer.write_table(rows, max_chunksize=2)
        put(Path(path).with_name("state.json"), json.dumps({"_data_files": [{"filename": Path(path).name}]}).encode())
        put(Path(path).with_name("dataset_info.json"), json.dumps({"features": features}).encode())
    return files


@pytest.mark.parametrize(
    "pattern", ["data/{}-00000-of-00001-9f3a.parquet", "default/{}/0000.parquet", "{}/data-00000-of-00001.arrow"]
)
def test_hugging_faces_shards(pattern):
    files = shard("data/" + pattern.format("train"), [1, 0, 1])
    shard("data/" + pattern.format("test"), [-1, -1])
    data = opened()
    assert (data.class_names, data.eval, data.skipped) == (["rust", "healthy"], None, {"images without a label": 2})
    rows = data.train.fetch(np.arange(3))
    assert rows["y"].tolist() == [1, 0, 1]
    pixels = data.decode({key: tf.constant(column[2]) for key, column in rows.items()})
    np.testing.assert_array_equal(pixels, tf.io.decode_png(files[2]))

    shard("data/" + pattern.format("validation"), [0])
    assert len(opened().eval) == 1
    # The same bytes are the same example in any format.
    put("folders/healthy/copy.png", files[2])
    assert opened({"dir": "folders"}).train.identities()[0] == data.train.identities()[2]


def test_several_configurations_are_named():
    for name in ("small", "large"):
        shard(f"data/{name}/train-00000-of-00001.parquet", [0, 1])
    with pytest.raises(UsageError, match="--data_dir: data/large, data/small"):
        opened()


def test_compressed_records_are_the_same_examples():
    plain = imagenet_records("plain/train-00000-of-00001", [1, 2, 3])
    put("data/train-00000-of-00001.gz", gzip.compress(plain.read_bytes()))
    data = opened()
    assert data.train.fingerprint == opened({"dir": "plain"}).train.fingerprint
    row = {key: tf.constant(column[2]) for key, column in data.train.fetch(np.arange(3)).items()}
    assert data.decode(row).shape == (10, 12, 3)


def test_a_models_predictions_beside_class_folders_are_not_their_labels():
    pictures("cat/a.png", "dog/b.png")
    table("predictions.csv", "file,label,index,probability", "cat/a.png,dog,1,0.6", "dog/b.png,cat,0,0.7")
    assert labels(opened()) == {"cat/a.png": "cat", "dog/b.png": "dog"}


@pytest.mark.parametrize(
    ("header", "cells", "expected"),
    [
        ("lesion_id,dx", ["p,x", "q,y", "p,x", ",y", ",x"], [0, 1, 0, 2, 3]),
        ("lesion_id,PatientID,target", ["a,p,0", "b,p,1", "c,,0", "c,,0", "d,q,1"], [0, 0, 1, 1, 2]),
        ("subject", ["p", "q", "p", "q", "p"], None),
    ],
)
def test_a_patients_images_are_a_group_unless_the_patient_is_the_label(header, cells, expected):
    pictures(*(f"{number}.png" for number in range(5)))
    table("metadata.csv", f"image,{header}", *(f"{number}.png,{cell}" for number, cell in enumerate(cells)))
    groups = opened().train.groups
    assert (None if groups is None else groups.tolist()) == expected


def test_roboflows_copies_are_a_group_except_in_format_1():
    pictures("train/a/p_png.rf.0a.png", "train/a/p_png.rf.1b.png", "train/a/q_png.rf.2c.png", "train/b/p_png.rf.3d.png")
    assert opened().train.groups.tolist() == [0, 0, 1, 2]
    assert opened(layout="format_1").train.groups is None


def test_a_table_of_something_else_does_not_replace_class_folders():
    pictures("cat/a.png", "cat/b.png", "dog/c.png")
    table("metadata.csv", "file,photographer", "cat/a.png,ann", "cat/b.png,bob", "dog/c.png,ann")
    with pytest.raises(UsageError, match=r"cat and dog, or photographer.*data.layout.*data.label"):
        opened()
    assert opened(layout="class_folders").class_names == ["cat", "dog"]
    assert opened(label=["photographer"]).class_names == ["ann", "bob"]
    table("metadata.csv", "file,animal", "cat/a.png,Felis", "cat/b.png,Felis", "dog/c.png,Canis")
    assert opened().class_names == ["Canis", "Felis"]


@pytest.mark.parametrize("labelled_by", ["folders", "tables", "one table"])
def test_an_unused_test_split_is_counted_as_such(labelled_by):
    names = ["train/a/1.png", "train/b/2.png", "valid/a/3.png", "test/a/4.png", "test/b/5.png"]
    pictures(*names, "extra/6.png")
    rows = [f"{name},{Path(name).parent.name}" for name in names]
    if labelled_by == "one table":
        table("labels.csv", "file,label", *rows)
    elif labelled_by == "tables":
        for split in ("train", "valid", "test"):
            table(f"{split}.csv", "file,label", *(row for row in rows if row.startswith(split)))
    assert opened().skipped == {"images of the test split, which is not used": 2, "images without a label": 1}
