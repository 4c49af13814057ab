"""The text formats, as people save them."""

import gzip
import json
from pathlib import Path

import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from support import sample

from tf_examples import UsageError
from tf_examples.data.text.labelled import read_labelled
from tf_examples.data.text.squad import read_squad
from tf_examples.data.text.subwords import Subwords
from tf_examples.data.text.tokenizer import EncoderInput, train_tokenizer
from tf_examples.tasks.pretraining.packing import pack_sequences
from tf_examples.tasks.pretraining.readers.bert_records import record_rows
from tf_examples.tasks.pretraining.readers.corpus import STORED_MLM_LABELS, STORED_PAIR_LABELS
from tf_examples.tasks.shared.text.answer_scores import answer_scores
from tf_examples.tasks.text_classification.data import encode_examples
from tf_examples.tasks.text_to_text.readers.parallel import read_parallel
from tf_examples.tasks.text_to_text.readers.tensor2tensor import record_pairs

CLEAN = 'sentence\tlabel\nIt is "fine", really\t1\nKöln; 5" of rain\t0\n'


def written(name, text, encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return Path(name)


def records(name, *examples):
    with tf.io.TFRecordWriter(name) as writer:
        for example in examples:
            features = {key: {"int64_list": {"value": values}} for key, values in example.items()}
            writer.write(tf.train.Example(features={"feature": features}).SerializeToString())
    return [Path(name)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.tsv", CLEAN),
        ("a.tsv", "My reviews\n\n" + CLEAN.replace("\n", "\r\n\r\n").replace("sentence", "Sentence")),
        ("a.csv", 'LABEL;Text\n1;"It is ""fine"", really"\n0;"Köln; 5"" of rain"'),
        ("a.jsonl", '{"text": "It is \\"fine\\", really", "label": 1}\n\n{"label": 0, "text": "Köln; 5\\" of rain"}'),
    ],
)
def test_every_usual_form_gives_the_clean_rows(name, text, encoding):
    rows = [(*row.texts, row.label) for row in read_labelled([written(name, text, encoding)], [], None)]
    assert rows == [('It is "fine", really', "1"), ('Köln; 5" of rain', "0")]


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.tsv", "sentence\tlabel\nno label\t\n", "the label is missing in every row"),
        ("a.csv", "text,label\n" + "a,1\n" * 5 + "one, two,1\n", "line 7: 3 fields"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text"', "line 2: expected one JSON object"),
        ("a.tsv", CLEAN + "x" * 1_000_001, "line 4: longer than the limit"),
    ],
    ids=["label", "fields", "json", "long"],
)
def test_what_is_wrong_is_named_by_its_line(name, text, words):
    with pytest.raises(UsageError, match=words):
        list(read_labelled([written(name, text)], [], None))


@pytest.mark.parametrize(("name", "sides"), [("SST-2", 1), ("MRPC", 2)])
def test_glue_files_lose_no_row(name, sides):
    path = sample(f"glue/{name}/dev.tsv")
    rows = list(read_labelled([path], [], None))
    assert len(rows) == len(path.read_text().splitlines()) - 1
    assert {(len(row.texts), row.label) for row in rows} == {(sides, "0"), (sides, "1")}


def test_parallel_files():
    source = written("train.en", "one\u2028line\r\n\r\ntwo\r\n", "utf-16")
    Path("train.de.gz").write_bytes(gzip.compress(b"eins\n\nzwei\n\n"))
    assert list(read_parallel([source], "de")) == [("one\u2028line", "eins"), ("two", "zwei")]
    written("train.fr", "un\n")
    with pytest.raises(UsageError, match=r"train.en has 3 lines and train.fr has 1"):
        list(read_parallel([source], "fr"))


def test_an_answer_away_from_its_offset_is_reported():
    asked = [{"id": f"q{n}", "question": "?", "answers": [{"text": "cat", "answer_start": n}]} for n in (2, 3)]
    path = written("a.json", json.dumps({"data": [{"paragraphs": [{"context": "a cat", "qas": asked}]}]}), "utf-16")
    with pytest.raises(UsageError, match="q3: 'cat' is not at 3"):
        read_squad([path])
    assert [question.id for question in read_squad([path], skip_bad=True)] == ["q2"]


def test_squad_scores():
    found = answer_scores(["The Cat!", "black dog", "", "x"], [["a cat"], ["dog", "big white dog"], [], []])
    assert found == pytest.approx({"exact_match": 50, "f1": 100 * (2 + 2 / 3) / 4})


@given(st.lists(st.integers(3, 20), max_size=40), st.integers(1, 4))
def test_packing_keeps_every_sequence_whole(lengths, most):
    sequences = [EncoderInput([number] * length, [0] * length) for number, length in enumerate(lengths)]
    rows = pack_sequences(sequences, 20, most)
    assert all(len(row["mask"]) <= 20 and max(row["mask"]) <= most for row in rows)
    found = set()
    for row in rows:
        for token_id, sequence_number in zip(row["token_ids"], row["mask"], strict=True):
            found.add((token_id, row["mask"].count(sequence_number)))
    assert sorted(found) == list(enumerate(lengths))


def test_berts_records_plain_and_packed():
    plain = {"input_ids": [3, 4, 1, 3, 9, 1, 0], "input_mask": [1] * 6 + [0], "segment_ids": [0] * 7}
    plain |= {"masked_lm_positions": [1, 0], "masked_lm_ids": [7, 0], "masked_lm_weights": [1, 0]}
    pack = {"positions": [0, 1, 2, 0, 1, 2, 0], "next_sentence_positions": [0, 3], "next_sentence_weights": [1, 1]}
    paths = records("a", plain | {"next_sentence_labels": [1]}, plain | pack | {"next_sentence_labels": [0, 1]})
    first, second = record_rows(paths, 10)
    assert first[STORED_MLM_LABELS].tolist() == [0, 8, 0, 0, 0, 0]
    assert first[STORED_PAIR_LABELS].tolist() == [2, 0, 0, 0, 0, 0]
    assert second["mask"].tolist() == [1, 1, 1, 2, 2, 2]
    assert second[STORED_PAIR_LABELS].tolist() == [1, 0, 0, 2, 0, 0]
    with pytest.raises(UsageError, match=r"record 0 .* vocabulary of 9"):
        list(record_rows(paths, 9))


@given(st.text(st.characters(exclude_categories=["Cs"])))
def test_tensor2tensors_subwords_give_any_text_back(text):
    pieces = ["<pad>_", "<EOS>_", "the_", "ab", *"abc\\_u;0123456789the"]
    vocabulary = Subwords(written("vocab.subwords", "".join(f"'{piece}'\n" for piece in pieces)))
    assert vocabulary.decode(vocabulary.encode([text])[0]) == text
    assert vocabulary.encode(["the abc"]) == [[2, 3, 6, 8]]


def test_tensor2tensors_packs_come_apart():
    pack = {"inputs": [5, 1, 6, 7, 1], "inputs_segmentation": [1, 1, 2, 2, 2]}
    pack |= {"targets": [8, 9, 1, 4, 1], "targets_segmentation": [1, 1, 1, 2, 2]}
    paths = records("a", pack, {"inputs": [2, 1], "targets": [3, 1]})
    assert list(record_pairs(paths)) == [([5], [8, 9]), ([6, 7], [4]), ([2], [3])]


def test_text_that_spells_a_special_token_stays_text():
    tokenizer = train_tokenizer(["say [SEP] twice"] * 3, 64)
    (ids,) = tokenizer.encode(["say [SEP]"])
    assert tokenizer.end_id not in ids
    assert tokenizer.decode(ids) == "say [SEP]"


def test_the_longer_text_of_a_pair_is_cut_first():
    tokenizer = train_tokenizer(["a b"] * 3, 64)
    long = "a " * 20
    rows = encode_examples([(long, "b b"), ("b b", long), (long, long), (long,)], tokenizer, max_length=13)
    assert [len(row["token_ids"]) for row in rows] == [13] * 4
    # The second part's tokens, with its end mark.
    assert [sum(row["token_types"]) for row in rows] == [3, 9, 6, 0]


def test_colas_label_is_found_without_a_header():
    path = written("cola.tsv", "gj04\t1\t\tThe pond froze solid.\ngj04\t0\t*\tThey drank the pub.\n" * 3)
    rows = [(*row.texts, row.label) for row in read_labelled([path], [], None)]
    assert rows == [("The pond froze solid.", "1"), ("They drank the pub.", "0")] * 3


def test_runs_of_format_1_keep_their_labels():
    rows = read_labelled([written("a.tsv", CLEAN + "odd\tN/A\n")], [], None, verbatim=True)
    assert [row.label for row in rows] == ["1", "0", "N/A"]
    with pytest.raises(UsageError, match="line 4: the label is missing"):
        list(read_labelled([written("a.tsv", CLEAN + "no label\t\n")], [], None, verbatim=True))
