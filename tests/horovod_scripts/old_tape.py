"""A loop of one's own, as people wrote them for Horovod. The test changes its import line."""

import horovod.tensorflow as hvd
import tensorflow as tf
from sklearn.datasets import load_digits

hvd.init()

digits = load_digits()
pixels = tf.cast(digits.images[..., tf.newaxis] / 16, tf.float32)
dataset = tf.data.Dataset.from_tensor_slices((pixels, digits.target)).repeat().shuffle(2000).batch(32)

model = tf.keras.Sequential(
    [
        tf.keras.layers.Flatten(),
        tf.keras.layers.Dense(64, activation="relu"),
        tf.keras.layers.Dropout(0.1),
        tf.keras.layers.Dense(10, activation="softmax"),
    ]
)
cross_entropy = tf.keras.losses.SparseCategoricalCrossentropy()
optimizer = tf.keras.optimizers.Adam(0.005 * hvd.size())
checkpoint = tf.train.Checkpoint(model=model, optimizer=optimizer)


@tf.function
def train_on(images, labels, is_first):
    with tf.GradientTape() as tape:
        loss = cross_entropy(labels, model(images, training=True))
    tape = hvd.DistributedGradientTape(tape)
    gradients = tape.gradient(loss, model.trainable_variables)
    optimizer.apply_gradients(zip(gradients, model.trainable_variables, strict=True))
    if is_first:
        hvd.broadcast_variables(model.variables, root_rank=0)
        hvd.broadcast_variables(optimizer.variables, root_rank=0)
    return loss


for step, (images, labels) in enumerate(dataset.take(200 // hvd.size())):
    train_on(images, labels, step == 0)

if hvd.rank() == 0:
    checkpoint.save("checkpoints/tape")
