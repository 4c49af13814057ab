"""Translation: a Transformer learns to put English dates into German, one byte at a time.

python examples/translation.py
mpirun -n 2 python examples/translation.py
"""

import datetime

import keras
import numpy as np
import tensorflow as tf
from absl import app, flags
from sklearn.model_selection import train_test_split

import tf_examples
from tf_examples.models import Transformer

tf_examples.define_flags()
flags.DEFINE_integer("steps", 800, "The number of training steps.", lower_bound=1)
flags.DEFINE_integer("batch_size", 32, "The sentences in one step, over all ranks.", lower_bound=1)
flags.DEFINE_float("learning_rate", 0.005, "The rate after the warm-up. It falls to 0 along a cosine.")
FLAGS = flags.FLAGS

MONTHS = "Januar Februar März April Mai Juni Juli August September Oktober November Dezember"
LENGTH = 20
# The tokens are the bytes of UTF-8, and two bytes that no text uses. 0 is also the decoder's first input.
PADDING = 0
END = 1


def write_dates() -> tuple[list[str], list[str]]:
    """Return each day of two centuries as "March 3, 1998", and as "3. März 1998"."""
    days = [datetime.date(1900, 1, 1) + datetime.timedelta(days=number) for number in range(200 * 365)]
    months = MONTHS.split()
    english = [f"{day:%B} {day.day}, {day.year}" for day in days]
    german = [f"{day.day}. {months[day.month - 1]} {day.year}" for day in days]
    return english, german


def encode(texts: list[str]) -> np.ndarray:
    rows = [[*text.encode(), END] for text in texts]
    return keras.utils.pad_sequences(rows, LENGTH, padding="post", value=PADDING)


def decode(token_ids: np.ndarray) -> str:
    text, _, _ = bytes(token_ids.tolist()).partition(bytes([END]))
    return text.decode(errors="replace")


def model_inputs(source_ids: np.ndarray, target_ids: np.ndarray) -> dict[str, np.ndarray]:
    """The decoder reads the target moved one place to the right, so at each place it predicts a token it cannot see."""
    shifted = np.pad(target_ids[:, :-1], [(0, 0), (1, 0)])
    return {"source_ids": source_ids, "source_mask": (source_ids != PADDING).astype(np.int32), "target_ids": shifted}


def translate(model: keras.Model, texts: list[str]) -> list[str]:
    """Greedy decoding: take the likeliest token, and give it back to the model to get the next."""
    source_ids = encode(texts)
    target_ids = np.zeros_like(source_ids)
    for place in range(LENGTH):
        logits = model.predict_on_batch(model_inputs(source_ids, target_ids))
        target_ids[:, place] = logits[:, place].argmax(axis=-1)
    return [decode(row) for row in target_ids]


def main(_: list[str]) -> None:
    world = tf_examples.init()

    english, german = write_dates()
    train_english, test_english, train_german, test_german = train_test_split(
        english, german, test_size=200, random_state=0
    )
    target_ids = encode(train_german)
    # The third part is each token's weight in the loss, which is 0 for padding.
    examples = (model_inputs(encode(train_english), target_ids), target_ids, np.float32(target_ids != PADDING))
    batches = tf.data.Dataset.from_tensor_slices(examples).repeat().batch(FLAGS.batch_size)

    model = Transformer(vocab_size=256, width=64, depth=1, heads=4, hidden=128, dropout=0, inner_dropout=0)
    warmup = FLAGS.steps // 10
    rate = keras.optimizers.schedules.CosineDecay(
        0.0, FLAGS.steps - warmup, warmup_target=FLAGS.learning_rate, warmup_steps=warmup
    )
    model.compile(
        optimizer=keras.optimizers.Adam(rate, beta_2=0.98),
        loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
    )
    tf_examples.fit(model, batches, steps_per_epoch=FLAGS.steps)

    translations = translate(model, test_english)
    exact = np.mean([ours == right for ours, right in zip(translations, test_german, strict=True)])
    if world.is_chief:
        print(f"{test_english[0]!r} -> {translations[0]!r}")
        print(f"held-out exact match: {exact:.3f}")


if __name__ == "__main__":
    app.run(main)
