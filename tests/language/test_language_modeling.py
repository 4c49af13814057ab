"""Causal language modelling: its documents, its rows and its perplexity, and the continuing of texts."""

import csv
import gzip
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from support import distance, in_process, on_ranks, shares_fixtures

import tf_examples
from tf_examples.config.options import Options
from tf_examples.data.text.rows import GROUP
from tf_examples.data.text.tokenizer import load_tokenizer, train_byte_tokenizer
from tf_examples.errors import UsageError
from tf_examples.jobs import run_export, run_prediction
from tf_examples.models import GPT2
from tf_examples.tasks.language_modeling.documents import Passage, read_passages
from tf_examples.tasks.language_modeling.packing import NEXT_IDS, choose_grouping, pack_rows

DOCUMENTS = ["Café, open late.\n\n  It was “good”.", 'A second, "quoted" one.']
LINE = "one two three four five six seven eight nine ten"
PARITY_CHECKPOINT = Path(__file__).parents[1] / "parity/checkpoints/gpt2"


def documents_in(*names, column=None):
    documents = []
    for passage in read_passages([Path(name) for name in names], column):
        documents += [""] * passage.starts_document
        documents[-1] += passage.text
    return documents


def test_every_format_gives_the_same_documents():
    marked = "\n<|endoftext|>\n".join(DOCUMENTS) + "<|endoftext|>\n"
    Path("marked.txt").write_text(marked, encoding="utf-8")
    Path("windows.txt").write_text(marked, encoding="utf-16", newline="\r\n")
    Path("packed.txt.gz").write_bytes(gzip.compress(marked.encode()))
    Path("rows.jsonl").write_text("".join(json.dumps({"id": "a", "text": text}) + "\n" for text in DOCUMENTS))
    with Path("rows.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows([["Title", "Body"], *(["a", text] for text in DOCUMENTS)])
    for number, text in enumerate(DOCUMENTS):
        Path(f"{number}.txt").write_text(f"\n{text}\n\n", encoding="utf-8")

    for name in ("marked.txt", "windows.txt", "packed.txt.gz", "rows.jsonl"):
        assert documents_in(name) == DOCUMENTS, name
    assert documents_in("0.txt", "1.txt") == documents_in("rows.csv", column="Body") == DOCUMENTS
    with pytest.raises(UsageError, match="column called text"):
        documents_in("rows.csv")
    with pytest.raises(UsageError, match="plain text"):
        documents_in("0.txt", column="Body")


def test_a_long_article_is_tokenized_in_passages_as_if_whole():
    article = " = Title = \n \n = = Part = = \n" + f" {LINE} \n\n" * 900 + "End"
    Path("wiki.txt").write_text(f"{article}\n \n = Next = \n")
    assert documents_in("wiki.txt") == [article, " = Next ="]
    tokenizer = train_byte_tokenizer([article[:500]], 300)
    parts = tokenizer.encode([passage.text for passage in read_passages([Path("wiki.txt")], None)][:-1])
    assert len(parts) > 1 and np.concatenate(parts).tolist() == tokenizer.encode([article])[0]
    assert tokenizer.decode_exactly(tokenizer.encode([" \tünseen 字\n"])[0]) == " \tünseen 字\n"


class Characters:
    """Each character is a token."""

    def encode(self, texts):
        return [[ord(character) for character in text] for text in texts]


@given(st.lists(st.integers(1, 40), min_size=1, max_size=25), st.integers(2, 12))
def test_each_token_is_predicted_once_and_no_group_shares_a_document(lengths, max_length):
    passages = [Passage(chr(number) * length, True) for number, length in enumerate(lengths, 1)]
    grouping = choose_grouping(passages, max_length)
    rows = list(pack_rows(passages, Characters(), 0, max_length, grouping))

    text = [ord(character) for character in "".join(passage.text + "\0" for passage in passages)]
    assert np.concatenate([row[NEXT_IDS] for row in rows]).tolist() == text
    assert np.concatenate([row["token_ids"] for row in rows]).tolist() == [0, *text[:-1]]
    assert all(1 <= len(row["mask"]) == len(row[NEXT_IDS]) <= max_length for row in rows)
    if len(lengths) >= 10:
        for number in range(1, len(lengths) + 1):
            assert len({row[GROUP] for row in rows if number in [*row["token_ids"], *row[NEXT_IDS]]}) == 1
    else:
        assert all(len(row[NEXT_IDS]) == max_length for row in rows[:-1])
        assert len({row[GROUP] for row in rows}) == len(rows)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A model that has learned to count to ten, from a folder of unnamed texts, and then to end."""
    folder = tmp_path_factory.mktemp("gpt2")
    (folder / "texts").mkdir()
    random = np.random.RandomState(0)
    for number in range(300):
        # The texts start at different words, so that a word's position does not give it away.
        words = LINE.split()[random.randint(6) :]
        (folder / f"texts/{number}th.txt").write_text(f"{number % 10}: {' '.join(words)}\n")
    settings = {"model.max_positions": 32, "data.max_length": 32, "data.vocab_size": 320, "model.depth": 1}
    flags = {"recipe": "tiny", "steps": 150, "learning_rate": 0.02, "set": settings}
    result = tf_examples.train("gpt2", data=folder / "texts", model_dir=folder / "run", **flags)
    assert result["metrics"]["perplexity"] < 4
    return folder / "run"


@pytest.mark.slow
@shares_fixtures("language_modeling")
def test_perplexity_counts_each_token_once(run):
    text = f"{LINE}, and {LINE}.\n" * 5 + "seven"
    Path("new.txt").write_text(text)
    result = tf_examples.evaluate(model_dir=run, eval_data="new.txt", set={"eval_batch_size": 3})

    model = GPT2(run)
    tokens = np.int32([0, *load_tokenizer(run).encode([text])[0], 0])
    losses = []
    for start in range(0, len(tokens) - 1, 32):
        row = tokens[None, start : start + 33]
        logits = model({"token_ids": row[:, :-1], "mask": np.ones_like(row[:, :-1])})
        losses += list(tf.nn.sparse_softmax_cross_entropy_with_logits(row[:, 1:], logits)[0])
    assert result["examples"] % 3 and len(losses) % 32
    assert result["metrics"]["perplexity"] == pytest.approx(np.exp(np.mean(losses)), rel=1e-4)
    Path("blank.txt").write_text("\n \n")
    with pytest.raises(UsageError, match="has no text"):
        tf_examples.evaluate(model_dir=run, eval_data="blank.txt")


@pytest.mark.slow
@shares_fixtures("language_modeling")
def test_predict_continues_each_line(run):
    prompts = ["7: one two three four five six", "", "<|endoftext|>5: one", f"{LINE} " * 9]
    Path("prompts.txt").write_text("\n".join(prompts) + "\n")
    run_prediction(Options(model_dir=run, set={"max_new_tokens": 6}), ["prompts.txt"], "out")
    rows = [json.loads(line) for line in Path("out/predictions.jsonl").read_text().splitlines()]
    assert [row["prompt"] for row in rows] == prompts
    assert [row["text"] for row in rows[:3]] == [" seven eight nine ten", "", " two three four five six seven"]
    assert [row["unfinished"] for row in rows[:3]] == [False, False, True]
    assert [row["truncated"] for row in rows] == [False, False, False, True]

    predictor = tf_examples.load(run, set={"max_new_tokens": 6, "eval_batch_size": 1})
    assert [{"file": "prompts.txt", **result} for result in predictor.predict(prompts)] == rows
    assert predictor.predict([]) == [] and predictor.predict([" "])[0]["text"] == ""
    with pytest.raises(UsageError, match="input 1 should be a text"):
        predictor.predict(["one", 2])
    with pytest.raises(UsageError, match="32 positions"):
        tf_examples.load(run, set={"max_new_tokens": 32})
    with pytest.raises(UsageError, match="beams does not go with"):
        tf_examples.load(run, set={"beams": 2, "top_k": 5})


@pytest.mark.slow
@shares_fixtures("language_modeling")
def test_a_sampled_text_follows_from_the_seed_and_not_from_the_batch(run):
    def texts(seed, batch_size):
        settings = {"temperature": 5, "top_k": 50, "top_p": 0.95, "eval_batch_size": batch_size}
        results = tf_examples.load(run, seed=seed, set=settings).predict(["one", "one", "1: one two three"])
        return [result["text"] for result in results]

    first = texts(seed=1, batch_size=3)
    assert first[0] != first[1]
    assert first == texts(seed=1, batch_size=1) != texts(seed=2, batch_size=3)


@pytest.mark.slow
@pytest.mark.exhaustive
@shares_fixtures("language_modeling")
@pytest.mark.parametrize("settings", [{"beams": 2, "no_repeat_ngram_size": 2}, {"top_p": 0.9, "temperature": 3}])
def test_each_search_exports(run, settings):
    """`export` checks what it wrote, and keeps nothing that differs."""
    written = run_export(Options(model_dir=run, set=settings), ["onnx"], "export")
    assert written["onnx"]["largest_difference"] < 1e-3


@pytest.mark.slow
@pytest.mark.exhaustive
def test_two_ranks_give_the_answer_of_one():
    call = {"model": "gpt2", "recipe": "tiny", "dataset": "synthetic", "set": {"optimizer.name": "sgd"}}
    (alone,) = in_process([{**call, "model_dir": "one", "learning_rate": 0.1}])
    (shared,) = on_ranks(2, [{**call, "model_dir": "two", "learning_rate": 0.1, "accumulation_steps": 2}])
    assert shared["world_size"] == 2 and distance("one", "two") < 1e-5
    assert shared["metrics"] == pytest.approx(alone["metrics"], rel=1e-4)


@pytest.mark.slow
def test_a_checkpoints_generation_settings_are_honoured_or_refused():
    import tokenizers

    folder = Path(shutil.copytree(PARITY_CHECKPOINT, "checkpoint"))
    letters = tokenizers.models.WordLevel({chr(ord("a") + number): number for number in range(24)}, "a")
    tokenizers.Tokenizer(letters).save(str(folder / "tokenizer.json"))

    def loaded(stored, **settings):
        (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": 1, **stored}))
        return tf_examples.load(folder, set=settings).recipe

    sampling = {"do_sample": True, "top_p": 0.9, "repetition_penalty": 1.2, "max_new_tokens": 3}
    recipe = loaded(sampling)
    assert (recipe.top_k, recipe.top_p, recipe.repetition_penalty, recipe.max_new_tokens) == (50, 0.9, 1.2, 3)
    assert recipe.samples and recipe.data.end_id == 1
    assert not loaded(sampling, beams=2).samples and not loaded({"top_k": 3}).samples
    for key, value in {"bad_words_ids": [[3]], "typical_p": 0.5, "eos_token_id": [1, 2], "min_length": 5}.items():
        with pytest.raises(UsageError, match=key):
            loaded({**sampling, key: value})
    assert not loaded({**sampling, "typical_p": 0.5}, use_generation_config=False).samples
