"""The file that maps class names to indices, as people write it."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tf_examples import UsageError
from tf_examples.data.classification.labels_file import read_labels


def read(text, encoding="utf-8"):
    Path("labels").write_bytes(text.encode(encoding))
    return read_labels(Path("labels"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        "café\nsea lion\n",
        "café\r\n\r\nsea lion",
        "name,index\nsea lion,1\ncafé,0\n",
        "0\tcafé\n1\tsea lion\n",
        "café 0\nsea lion 1\n",
        '"café";0\r\n"sea lion";1\r\n',
        '["café", "sea lion"]',
        '{"sea lion": 1, "café": 0}',
        '{"0": ["café", "a place"], "1": ["sea lion", "an animal"]}',
    ],
)
def test_every_usual_form_gives_the_same_classes(text, encoding):
    assert read(text, encoding) == {"café": 0, "sea lion": 1}


@given(st.lists(st.text(min_size=1), min_size=1, unique=True))
def test_any_names_survive_as_json(names):
    assert list(read(json.dumps(names))) == names


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "names no class"),
        ("a,0\nb,1\na,2\n", "a is both class 0 and class 2"),
        ("a,0\nb,1\nc\nd,3\n", "line 3"),
        ('{"a": 0', "should be a JSON list"),
        ("a,1000000\n", "outside 0..999999"),
        ("\0\1\2", "is not text"),
    ],
)
def test_mistakes_are_named(text, words):
    with pytest.raises(UsageError, match=words):
        read(text)
