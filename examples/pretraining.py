"""Language-model pre-training: a small GPT-2 learns to predict the next word, and then writes some text.

It needs no labels, only text. Here that is Python's language reference, which comes with Python for `help()`.

    python examples/pretraining.py
    mpirun -n 2 python examples/pretraining.py --prompt="a class"
"""

import collections
import re
from pydoc_data.topics import topics

import keras
import numpy as np
from absl import app, flags

import tf_examples
from tf_examples.models import GPT2

tf_examples.define_flags()
flags.DEFINE_integer("steps", 1000, "The number of training steps.", lower_bound=1)
flags.DEFINE_integer("batch_size", 16, "The passages in one step, over all ranks.", lower_bound=1)
flags.DEFINE_float("learning_rate", 0.002, "The rate after the warm-up. It falls to 0 along a cosine.")
flags.DEFINE_string("prompt", "if the", "The words that the model goes on from.")
FLAGS = flags.FLAGS

LENGTH = 32
VOCABULARY = 1000
UNKNOWN = 0


def split_words(text: str) -> list[str]:
    return re.findall(r"[a-z_]+|[.,]", text.lower())


def read_words() -> tuple[list[str], list[str]]:
    """Return the words to train on, and those of every tenth paragraph, which are held out."""
    paragraphs = "\n\n".join(topics.values()).split("\n\n")
    # The topics repeat each other. A paragraph is kept once, or it could be on both sides.
    distinct = dict.fromkeys(" ".join(split_words(paragraph)) for paragraph in paragraphs)
    train_words: list[str] = []
    test_words: list[str] = []
    for number, paragraph in enumerate(distinct):
        side = test_words if number % 10 == 0 else train_words
        side.extend(paragraph.split())
    return train_words, test_words


def model_inputs(token_ids: np.ndarray) -> dict[str, np.ndarray]:
    return {"token_ids": token_ids, "mask": np.ones_like(token_ids)}  # no token is padding


def passages(text: np.ndarray, starts: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Return the passages at `starts`, and their labels: the same text, one word later."""
    places = starts[:, None] + np.arange(LENGTH)
    return model_inputs(text[places]), text[places + 1]


def generate(model: keras.Model, prompt: np.ndarray, count: int) -> np.ndarray:
    """Top-k sampling: draw each word from the five likeliest, and give it back to the model to get the next."""
    random = np.random.default_rng(0)
    text = prompt
    for _ in range(count):
        logits = np.array(model(model_inputs(text[None, -LENGTH:]))[0, -1], np.float64)
        logits[UNKNOWN] = -np.inf
        likeliest = np.argsort(logits)[-5:]
        chances = np.exp(logits[likeliest] - logits.max())
        text = np.append(text, random.choice(likeliest, p=chances / chances.sum()))
    return text


def main(_: list[str]) -> None:
    world = tf_examples.init()

    train_words, test_words = read_words()
    commonest = collections.Counter(train_words).most_common(VOCABULARY - 1)
    vocabulary = ["<unknown>", *(word for word, _ in commonest)]
    ids = {word: number for number, word in enumerate(vocabulary)}

    def encode(words: list[str]) -> np.ndarray:
        return np.array([ids.get(word, UNKNOWN) for word in words], np.int32)

    train_text = encode(train_words)
    starts = np.random.default_rng(0).integers(len(train_text) - LENGTH, size=FLAGS.steps * FLAGS.batch_size)
    inputs, next_words = passages(train_text, starts)

    model = GPT2(vocab_size=VOCABULARY, width=64, depth=2, heads=4, max_positions=LENGTH)
    warmup = FLAGS.steps // 10
    rate = keras.optimizers.schedules.CosineDecay(
        0.0, FLAGS.steps - warmup, warmup_target=FLAGS.learning_rate, warmup_steps=warmup
    )
    model.compile(
        optimizer=keras.optimizers.AdamW(rate, weight_decay=0.1, global_clipnorm=1.0),
        loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
    )
    tf_examples.fit(model, inputs, next_words, batch_size=FLAGS.batch_size)

    # Perplexity is the number of equally likely words that the model is, in effect, choosing among.
    test_text = encode(test_words)
    test_inputs, test_next_words = passages(test_text, np.arange(0, len(test_text) - LENGTH, LENGTH))
    perplexity = np.exp(model.evaluate(test_inputs, test_next_words, verbose=0))
    frequencies = np.bincount(train_text) / len(train_text)
    baseline = np.exp(-np.log(frequencies[test_next_words]).mean())
    # The prompt follows a full stop, as the start of a sentence does.
    written = generate(model, encode([".", *split_words(FLAGS.prompt)]), count=20)
    if world.is_chief:
        print(" ".join(vocabulary[number] for number in written[1:]))
        print(f"held-out perplexity: {perplexity:.1f} (by word frequencies alone: {baseline:.1f})")


if __name__ == "__main__":
    app.run(main)
