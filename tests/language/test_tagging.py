"""Token classification: its file formats, its windows, its metrics, and a run from training to prediction."""

import json
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from task_parts import TaskParts

import tf_examples
from tf_examples import UsageError
from tf_examples.config.options import Options
from tf_examples.data.text.tokenizer import train_tokenizer
from tf_examples.jobs import run_prediction
from tf_examples.tasks.token_classification.inputs import split_into_words
from tf_examples.tasks.token_classification.metrics import tagging_metrics
from tf_examples.tasks.token_classification.readers.sentences import Columns, read_sentences
from tf_examples.tasks.token_classification.tags import find_entities, in_usual_scheme
from tf_examples.tasks.token_classification.windows import make_windows

SENTENCES = [(["#", "Zoë", '"', "Li"], ["O", "B-PER", "O", "B-PER"]), (["#1", "Köln"], ["O", "B-LOC"])]
FILES = {
    "plain.txt": '# O\nZoë B-PER\n" O\nLi B-PER\n\n#1 O\nKöln B-LOC',
    "dos.tsv": '\ufeffA b\nWord\tTag\n#\tO\r\nZoë\tB-PER\r\n"\tO\r\nLi\tB-PER\r\n\t\r\n\r\n#1\tO\t\r\nKöln\tB-LOC\r\n',
    "excel.tsv": '#\tO\nZoë\t"B-PER"\n""""\tO\nLi\tB-PER\n""\t""\n#1\tO\nKöln\tB-LOC\n',
    "eng.train": '-DOCSTART- -X- O\n\n# O O\nZoë B-NP B-PER\n" O O\nLi  B-NP  B-PER\n\n#1 O O\nKöln O B-LOC',
    "comments.conll": '# id = 1\n# O\nZoë B-PER\n O\n" O\nLi B-PER\n\n# the second one\n#1 O\nKöln B-LOC\n',
    "nested.tsv": '# news\n1\t#\tO\tO\n2\tZoë\tB-PER\tO\n3\t"\tO\tO\n4\tLi\tB-PER\tO\n\n1\t#1\tO\tO\n2\tKöln\tB-LOC\tO',
    "words.csv": 'Sentence #,Word,Tag\nS 1,#,O\n,Zoë,B-PER\n,"""",O\n,Li,B-PER\nS 2,#1,O\n,Köln,B-LOC\n',
    "lists.jsonl": "\n".join(json.dumps({"tokens": [*words, "\n"], "tags": [*tags, "O"]}) for words, tags in SENTENCES),
}


def read(name, text=None, **columns):
    if text is not None:
        Path(name).write_text(text, encoding="utf-8")
    return [(sentence.words, sentence.tags) for sentence in read_sentences([Path(name)], Columns(**columns))]


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_sentences(name):
    assert read(name, FILES[name]) == SENTENCES


def test_a_shard_names_its_tags():
    names = ["O", "B-PER", "B-LOC"]
    rows = [{"tokens": words, "ner_tags": [names.index(tag) for tag in tags]} for words, tags in SENTENCES]
    features = {"ner_tags": {"feature": {"names": names, "_type": "ClassLabel"}, "_type": "Sequence"}}
    described = {"huggingface": json.dumps({"info": {"features": features}})}
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows).replace_schema_metadata(described), "train.parquet")
    assert read("train.parquet") == SENTENCES


def test_conll_u_gives_its_parts_of_speech_or_a_chosen_column():
    rows = ["1-2\tzum\t_\t_\t_", "1\tzu\tzu\tADP\tAPPR", "2\t1 000\t_\tNUM\tCARD"]
    text = "# text = zum 1 000\n" + "".join(row + "\t_" * 5 + "\n" for row in rows)
    assert read("de.conllu", text) == [(["zu", "1 000"], ["ADP", "NUM"])]
    assert read("de.conllu", tags="xpos") == read("de.conllu", tags="5") == [(["zu", "1 000"], ["APPR", "CARD"])]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.conll", "a O\nb\nc B-X\n", "line 2: expected 2 columns"),
        ("a.conll", "a\nb\n", "has no tags"),
        ("a.jsonl", '{"tokens": ["a", "b"], "tags": ["O"]}', "line 1: 2 words have 1 tags"),
        ("a.jsonl", '{"tokens": ["a"], "marks": ["O"]}', "data.label=NAME; the columns are tokens, marks"),
        ("a.jsonl", '{"tokens": ["a", "b"], "tags": [0, 1]}', "are numbers; give --labels"),
    ],
)
def test_bad_files_are_refused(name, text, message):
    Path(name).write_text(text)
    with pytest.raises(UsageError, match=message):
        TaskParts("bert", task="token_classification", data_dir=name)


def test_conll_2003s_own_names_are_its_splits():
    Path("data").mkdir()
    for suffix, count in {"train": 5, "testa": 3, "testb": 2}.items():
        Path(f"data/eng.{suffix}").write_text("".join(f"{suffix} O\n{row} B-X\n\n" for row in range(count)))
    data = TaskParts("bert", task="token_classification", data_dir="data").data
    assert (len(data.train), len(data.eval)) == (5, 3)


def test_each_word_is_tagged_once_in_a_sentence_of_any_length():
    tokenizer = train_tokenizer(["abc"], 32)
    random = np.random.default_rng(0)
    for _ in range(40):
        words = ["".join(random.choice(list("abc"), random.geometric(0.2))) for _ in range(random.integers(1, 30))]
        max_length = int(random.integers(8, 40))
        windows = list(make_windows(words, tokenizer, max_length))
        assert max(len(window.inputs["token_ids"]) for window in windows) <= max_length
        assert np.concatenate([window.words for window in windows]).tolist() == list(range(len(words)))
        first_tokens = np.concatenate([np.take(window.inputs["token_ids"], window.positions) for window in windows])
        assert first_tokens.tolist() == [token_ids[0] for token_ids in tokenizer.encode(words)]


def test_words_are_divided_at_spaces_and_punctuation():
    assert split_into_words(" Zoe\u0308's 😀 北京!").words == ["Zoe\u0308", "'", "s", "😀", "北", "京", "!"]


@pytest.mark.slow
def test_entities_are_the_same_in_every_scheme_and_count_only_when_whole():
    for tags in ("B-A I-A O B-B", "I-A I-A O I-B", "B-A L-A O U-B", "B_A E_A O S_B", "A A O B-B"):
        assert find_entities(in_usual_scheme(tags.split())) == [("A", 0, 1), ("B", 3, 3)]
    for tags in ("B I E S", "B M E S", "B I L U O"):
        assert find_entities(in_usual_scheme(tags.split())) == [("entity", 0, 2), ("entity", 3, 3)]
    metrics = tagging_metrics([[1, 2, 0], [1]], [[1, 0, 1], [1]], ["O", "B-A", "I-A"])
    assert metrics == pytest.approx({"f1": 40, "precision": 100 / 3, "recall": 50, "accuracy": 0.5})
    assert tagging_metrics([[0, 1]], [[0, 0]], ["NOUN", "VERB"]) == {"accuracy": 0.5}


@pytest.mark.slow
def test_a_tagger_learns_and_finds_entities_in_a_long_text():
    flags = {"recipe": "tiny", "steps": 80, "learning_rate": 0.01, "set": {"data.max_length": 12}}
    result = tf_examples.train("bert", data="synthetic", task="token_classification", model_dir="run", **flags)
    assert result["examples"] == 11
    assert result["metrics"]["f1"] > 95

    text = "  red cat runs" + " here today" * 20 + "  dog"
    Path("plain.txt").write_text(text)
    Path("tagged.txt").write_text("red O\nbird O\n")
    # The task is that of the run.
    run_prediction(Options(model="bert", weights="run"), ["plain.txt", "tagged.txt"], "out")
    plain, tagged = map(json.loads, Path("out/predictions.jsonl").read_text().splitlines())
    found = [(entity["label"], entity["start"], entity["end"]) for entity in plain["entities"]]
    assert found == [("ANIMAL", 6, 9), ("ANIMAL", len(text) - 3, len(text))]
    assert (tagged["words"], tagged["tags"]) == (["red", "bird"], ["O", "B-ANIMAL"])

    (embedded,) = tf_examples.load("run", task="features").predict(["red cat"])
    assert len(embedded["embedding"]) == 12
