"""A script as people wrote them for Horovod and Keras 2. The test changes its import line."""

import horovod.tensorflow.keras as hvd
import tensorflow as tf
from sklearn.datasets import load_digits

hvd.init()

cards = tf.config.experimental.list_physical_devices("GPU")
for card in cards:
    tf.config.experimental.set_memory_growth(card, True)
if cards:
    tf.config.experimental.set_visible_devices(cards[hvd.local_rank()], "GPU")

digits = load_digits()
pixels = tf.cast(digits.images[..., tf.newaxis] / 16, tf.float32)
dataset = tf.data.Dataset.from_tensor_slices((pixels, digits.target)).repeat().shuffle(2000).batch(32)

model = tf.keras.Sequential(
    [
        tf.keras.layers.Conv2D(16, [3, 3], activation="relu"),
        tf.keras.layers.MaxPooling2D(pool_size=(2, 2)),
        tf.keras.layers.Dropout(0.1),
        tf.keras.layers.Flatten(),
        tf.keras.layers.Dense(10, activation="softmax"),
    ]
)
rate = 0.01 * hvd.size()
optimizer = tf.keras.optimizers.Adam(rate)
optimizer = hvd.DistributedOptimizer(optimizer, backward_passes_per_step=1, average_aggregated_gradients=True)
model.compile(loss=tf.keras.losses.SparseCategoricalCrossentropy(), optimizer=optimizer, metrics=["accuracy"])

callbacks = [
    hvd.callbacks.BroadcastGlobalVariablesCallback(0),
    hvd.callbacks.MetricAverageCallback(),
    hvd.callbacks.LearningRateWarmupCallback(initial_lr=rate, warmup_epochs=2, verbose=1),
]
if hvd.rank() == 0:
    callbacks.append(tf.keras.callbacks.ModelCheckpoint("checkpoint-{epoch}.keras"))
model.fit(dataset, steps_per_epoch=50 // hvd.size(), callbacks=callbacks, epochs=4, verbose=int(hvd.rank() == 0))
