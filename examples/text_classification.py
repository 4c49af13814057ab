"""Text classification: a small BERT learns whether a review is good or bad.

The reviews are made up so that counting words fails: "not" turns a word round, and the part after "but" decides.

    python examples/text_classification.py
    mpirun -n 2 python examples/text_classification.py
"""

import itertools

import keras
import numpy as np
import tensorflow as tf
from absl import app, flags
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

import tf_examples
from tf_examples.models import Bert

tf_examples.define_flags()
flags.DEFINE_integer("steps", 800, "The number of training steps.", lower_bound=1)
flags.DEFINE_integer("batch_size", 32, "The reviews in one step, over all ranks.", lower_bound=1)
flags.DEFINE_float("learning_rate", 0.002, "The rate after the warm-up. It falls to 0 along a cosine.")
FLAGS = flags.FLAGS

LENGTH = 16
SUBJECTS = ("the plot", "the acting", "the music")
GOOD = ("good", "clever", "moving", "fresh")
BAD = ("bad", "dull", "clumsy", "stale")


def write_reviews() -> tuple[list[str], list[int]]:
    """Return every review once, and 1 for each that is good."""
    praise = []
    blame = []
    for subject, degree, (good, bad) in itertools.product(SUBJECTS, ("", "very "), zip(GOOD, BAD, strict=True)):
        praise += [f"{subject} was {degree}{good}", f"{subject} was not {degree}{bad}"]
        blame += [f"{subject} was {degree}{bad}", f"{subject} was not {degree}{good}"]
    good_reviews = praise + [f"{first} but {last}" for first, last in itertools.product(blame, praise)]
    bad_reviews = blame + [f"{first} but {last}" for first, last in itertools.product(praise, blame)]
    return good_reviews + bad_reviews, [1] * len(good_reviews) + [0] * len(bad_reviews)


def bert_inputs(texts: list[str], tokenizer: keras.layers.TextVectorization) -> dict[str, np.ndarray]:
    """BERT classifies a text by its first token, so each gets the same one there. Id 0 is padding."""
    token_ids = tokenizer([f"cls {text}" for text in texts]).numpy().astype(np.int32)
    mask = (token_ids > 0).astype(np.int32)
    # Token types tell the two texts of a pair apart. Here there is one text.
    return {"token_ids": token_ids, "mask": mask, "token_types": np.zeros_like(token_ids)}


def main(_: list[str]) -> None:
    world = tf_examples.init()

    texts, labels = write_reviews()
    train_texts, test_texts, train_labels, test_labels = train_test_split(texts, np.array(labels), random_state=0)
    tokenizer = keras.layers.TextVectorization(output_sequence_length=LENGTH)
    tokenizer.adapt(["cls", *train_texts], batch_size=1024)
    batches = tf.data.Dataset.from_tensor_slices((bert_inputs(train_texts, tokenizer), train_labels))
    batches = batches.shuffle(len(train_texts), seed=0).repeat().batch(FLAGS.batch_size)

    model = Bert(
        task="classification",
        vocab_size=tokenizer.vocabulary_size(),
        max_positions=LENGTH,
        width=64,
        depth=2,
        heads=4,
        dropout=0,
        attention_dropout=0,
        # Attention begins on each word's neighbours, which helps a short run from scratch.
        start_local=True,
    )
    # Transformers are unstable at first, so the rate rises from 0 over the first tenth of the run.
    warmup = FLAGS.steps // 10
    rate = keras.optimizers.schedules.CosineDecay(
        0.0, FLAGS.steps - warmup, warmup_target=FLAGS.learning_rate, warmup_steps=warmup
    )
    model.compile(
        optimizer=keras.optimizers.AdamW(rate, global_clipnorm=1.0),
        loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy"],
    )
    tf_examples.fit(model, batches, steps_per_epoch=FLAGS.steps)

    scores = model.evaluate(bert_inputs(test_texts, tokenizer), test_labels, return_dict=True, verbose=0)
    if world.is_chief:
        word_counts = make_pipeline(CountVectorizer(), LogisticRegression()).fit(train_texts, train_labels)
        baseline = word_counts.score(test_texts, test_labels)
        print(f"held-out accuracy: {scores['accuracy']:.3f} (by counting words: {baseline:.3f})")


if __name__ == "__main__":
    app.run(main)
