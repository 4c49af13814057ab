"""Length buckets give a few shapes, and the same answer."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import distance

import tf_examples
from tf_examples.config.options import Options
from tf_examples.data.buckets import bucket_limits
from tf_examples.data.order import LengthOrder, padded_length
from tf_examples.data.text.rows import TokenRows
from tf_examples.engine.feed import evaluation_feed, training_feed
from tf_examples.engine.padding import training_padding
from tf_examples.errors import UsageError
from tf_examples.jobs import create_trainer
from tf_examples.tasks.shared.text.config import TextData
from tf_examples.tasks.shared.text.data import TextPipeline

LENGTHS = st.lists(st.integers(1, 60), min_size=1, max_size=30).map(np.array)


def padded_total(lengths, limits):
    return np.asarray(limits)[np.searchsorted(limits, lengths)].sum()


@given(st.lists(st.integers(1, 12), min_size=1, max_size=30).map(np.array), st.integers(1, 4))
def test_no_other_buckets_pad_less(lengths, count):
    limits = bucket_limits(lengths, np.full(len(lengths), 8), count)
    *shorter, longest = sorted(set(lengths))
    choices = itertools.combinations(shorter, min(count - 1, len(shorter)))
    assert len(limits) <= count
    assert padded_total(lengths, limits) == min(padded_total(lengths, [*choice, longest]) for choice in choices)


@pytest.mark.parametrize(
    ("asked", "expected"), [([16, 40], [12, 40, 64]), ([512, 30], [12, 64]), ([2], [64]), ([64, 64], [64])]
)
def test_given_limits_are_drawn_in_to_the_data_and_cover_it(asked, expected):
    assert bucket_limits(np.array([8, 12, 40, 64]), np.ones(4, int), asked).tolist() == expected


def test_a_rare_bucket_does_not_outgrow_a_budget_of_tokens():
    lengths = np.r_[np.arange(8, 100, 4), np.repeat(np.arange(100, 257, 4), 1000)]
    rows = 4096 // lengths
    limits = bucket_limits(lengths, rows, 6)
    buckets = np.searchsorted(limits, lengths)
    assert max(rows[buckets == number].max() * limit for number, limit in enumerate(limits)) <= 2 * 4096


@given(LENGTHS, st.integers(1, 9), st.none() | st.integers(30, 200))
def test_an_order_knows_the_shapes_of_its_batches(lengths, batch_size, budget):
    order = LengthOrder(lengths, batch_size, 3, budget)
    batches = [order.examples(order.steps_per_epoch + step) for step in range(order.steps_per_epoch)]
    found = [(padded_length(lengths[batch].max()), len(batch)) for batch in batches]
    assert sorted(found) == sorted(zip(*order.batch_shapes(), strict=True))


def test_a_short_target_is_not_padded_to_its_long_source(tmp_path):
    rows = [{"source": [1] * length, "target": [2, 0, 2][: 1 + length % 3]} for length in range(20, 100)]
    source = TokenRows("pairs", lambda _: rows, tmp_path)
    pipeline = TextPipeline(TextData())
    pipeline.length_buckets = 1
    padding = training_padding(source, pipeline, pipeline.order(source, 6, 0), shares=2)
    share = padding.pad({**source.fetch(np.arange(2)), "weight": np.ones(2)}, np.arange(2))
    assert (share["source"].shape, share["target"].shape, share["weight"].tolist()) == ((3, 100), (3, 4), [1, 1, 0])
    assert (source.most_nonzero("source"), source.most_nonzero("target")) == (99, 2)


def case(model, task, settings=None, *, usual=False):
    marks = [pytest.mark.slow, *[pytest.mark.exhaustive] * (not usual)]
    return pytest.param(model, task, settings or {}, id=f"{model}-{task}", marks=marks)


each_task = pytest.mark.parametrize(
    ("model", "task", "settings"),
    [
        case("albert", "pretraining", {"data.max_batch_tokens": 150}, usual=True),
        case("bert", "pretraining"),
        case("electra", "pretraining"),
        case("bert", "classification"),
        case("bert", "token_classification"),
        case("roberta", "question_answering"),
        case("transformer", "translation", {"data.max_batch_tokens": 60}),
        case("t5", "text_to_text"),
        case("bart", "summarization"),
        case("bart", "classification"),
        case("gpt2", "language_modeling"),
        case("mlpf", "particle_flow"),
    ],
)


def shapes_in(batches):
    return {tuple(tuple(batch[key].shape) for key in sorted(batch)) for shares in batches for batch in shares}


@each_task
def test_there_are_no_more_shapes_than_buckets(model, task, settings):
    flags = {"recipe": "tiny", "dataset": "synthetic", "batch_size": 7, "num_devices": 2}
    trainer = create_trainer(Options(model=model, task=task, set={**settings, "length_buckets": 2}, **flags))
    parts = (trainer.pipeline, trainer.runtime.strategy)
    order = trainer.plan.order
    feed = training_feed(trainer.data.train_split, *parts, order=order, first_step=0, micro_batches=2, seed=0)
    assert len(shapes_in(itertools.islice(feed, 2 * min(100, 2 * order.steps_per_epoch)))) <= 2
    assert len(shapes_in(evaluation_feed(trainer.data.eval_split, 3, *parts))) == 1


@each_task
def test_padding_does_not_change_the_answer(model, task, settings):
    """SGD, because Adam turns the rounding of a zero gradient into a whole step."""
    flags = {"data": "synthetic", "task": task, "recipe": "tiny", "steps": 4, "batch_size": 7, "learning_rate": 0.02}
    flags |= {"accumulation_steps": 2}
    settings = {**settings, "optimizer.name": "sgd"}
    fine = tf_examples.train(model, model_dir="fine", set=settings, **flags)
    coarse = tf_examples.train(model, model_dir="coarse", set={**settings, "length_buckets": 1}, **flags)
    assert distance("fine", "coarse") < 1e-5
    assert coarse["examples"] == fine["examples"]
    assert coarse["metrics"] == pytest.approx(fine["metrics"], rel=1e-3, abs=1e-4, nan_ok=True)


@pytest.mark.parametrize(("jit", "expected"), [("off", 0), ("on", 6)])
def test_buckets_are_the_default_only_where_shapes_are_compiled(jit, expected):
    trainer = create_trainer(Options(model="gpt2", recipe="tiny", dataset="synthetic", jit=jit))
    assert trainer.pipeline.length_buckets == expected


@pytest.mark.parametrize("value", ["3", "-1", "[]", "[0]", "many"])
def test_buckets_that_cannot_be_honoured_are_refused(value):
    with pytest.raises(UsageError, match="length_buckets"):
        create_trainer(Options(model="cifar_cnn", recipe="tiny", dataset="synthetic", set=[f"length_buckets={value}"]))
