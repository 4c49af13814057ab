"""Wide & Deep (Cheng et al., 2016): a linear model over sparse features, added to an MLP over their embeddings."""

from __future__ import annotations

from collections.abc import Sequence

import keras
from keras import layers, ops

from ..registry import Weights, register, with_weights

# The names of the wide part's layers start with this, so that it can be given an optimizer of its own.
WIDE_PREFIX = "wide"


@register("wide_deep")
def WideDeep(
    weights: Weights = None,
    *,
    units: int = 1,
    numbers: int = 26,
    embeddings: Sequence[Sequence[int]] = ((1000, 64),),
    wide_size: int = 1000,
    hidden: Sequence[int] = (1024, 1024, 1024, 1024, 1024),
    dropout: float = 0.1,
    include_top: bool = True,
    name: str = "wide_deep",
) -> keras.Model:
    """Build Wide & Deep.

    Args:
        weights: A weights file or a run folder to load, or None for random weights.
        units: The number of logits. One is enough for two classes.
        numbers: The number of numeric features, which both parts see.
        embeddings: For each categorical feature of the deep part, its number of ids and the width of its embedding.
        wide_size: The number of ids of the wide part, over all its features and crosses.
        hidden: The width of each hidden layer of the deep part.
        dropout: The dropout rate after each hidden layer.
        include_top: Whether the model gives logits, and not the last hidden layer of its deep part, for which it
            takes no `wide_ids`. `weights` are those of a whole model either way.
        name: The model's Keras name.

    Returns:
        A model that returns float32 logits, [batch, units], for a dictionary of three inputs: the scaled `numbers`,
        [batch, numbers]; `deep_ids`, [batch, len(embeddings)]; and `wide_ids`, [batch, any], each below `wide_size`.

    Example:
        >>> model = WideDeep(numbers=2, embeddings=[(10, 4), (50, 8)], wide_size=60, hidden=[32])
        >>> batch = {"numbers": np.zeros((1, 2)), "deep_ids": np.array([[3, 7]]), "wide_ids": np.array([[3, 17]])}
        >>> model(batch).shape
        (1, 1)
    """
    numeric_features = keras.Input([numbers], name="numbers")
    deep_ids = keras.Input([len(embeddings)], dtype="int32", name="deep_ids")
    wide_ids = keras.Input([None], dtype="int32", name="wide_ids")

    # The deep part.
    embedded = []
    for index, (id_count, width) in enumerate(embeddings):
        embedding = layers.Embedding(id_count, width, name=f"embedding{index}")
        embedded.append(embedding(deep_ids[:, index]))
    x = layers.Concatenate(name="features")([numeric_features, *embedded])
    for index, width in enumerate(hidden):
        # A layer draws its seed when it is created, so this order decides the weights that a seed gives.
        dropout_layer = layers.Dropout(dropout, name=f"dropout{index}")
        dense = layers.Dense(width, activation="relu", name=f"dense{index}")
        x = dropout_layer(dense(x))
    deep_logits = layers.Dense(units, dtype="float32", name="logits")(x)

    # The wide part is linear. Looking a weight up for each id is the same as multiplying by a sparse one-hot vector.
    numeric_weights = layers.Dense(
        units, use_bias=False, kernel_initializer="zeros", dtype="float32", name=f"{WIDE_PREFIX}_numbers"
    )
    numeric_logits = numeric_weights(numeric_features)
    id_weights = layers.Embedding(
        wide_size, units, embeddings_initializer="zeros", dtype="float32", name=f"{WIDE_PREFIX}_weights"
    )
    id_logits = ops.sum(id_weights(wide_ids), axis=1)

    logits = layers.Add(dtype="float32", name="both_parts")([deep_logits, numeric_logits, id_logits])
    inputs = {"numbers": numeric_features, "deep_ids": deep_ids, "wide_ids": wide_ids}
    model = with_weights(keras.Model(inputs, logits, name=name), weights)
    return model if include_top else keras.Model({"numbers": numeric_features, "deep_ids": deep_ids}, x, name=name)
