"""What an exported model takes and gives. Each generation has the inputs and outputs of particleflow's own files."""

from __future__ import annotations

import keras
import numpy as np
import tensorflow as tf

from tf_examples.models.physics.schemas import Schema
from tf_examples.tasks.particle_flow.events.columns import PADDING, Element
from tf_examples.tasks.particle_flow.events.synthetic import SyntheticEvents, random_lengths
from tf_examples.tasks.particle_flow.outputs import is_attention_network
from tf_examples.tasks.predictor import Guide, Serving

_GRAPH_MEANINGS = {
    "x": "[events, elements, features], in particleflow's columns. A row whose first column is 0 is padding.",
    "particles": "[events, elements, columns]: the class logits, three charge logits, and then pt, eta, "
    "sin phi, cos phi and energy. Class 0 means that the element gives no particle.",
}
_ATTENTION_MEANINGS = {
    "Xfeat_normed": "[events, elements, features], in particleflow's columns. In spite of the name, they are raw.",
    "mask": "[events, elements]: 1 for an element and 0 for padding. A row whose first column is 0 is padding too.",
    "bid": "[events, elements, 2]: the logits of there being no particle, and of there being one.",
    "id": "[events, elements, classes]: the logits of the particle's class.",
    "momentum": "[events, elements, 5]: ln(pt / the input's column 1), eta, sin phi, cos phi, and "
    "ln(energy / the input's column 5).",
    "pu": "[events, elements, 2]: zeros. The network does not predict pileup.",
}


def serving_of(model: keras.Model, schema: Schema) -> Serving:
    """Return the function that `export` writes, with a padded batch to check it on."""
    events = SyntheticEvents(random_lengths(count=2, mean=60, seed=0), schema, seed=0)
    example = events.fetch(np.arange(len(events)))["X"]
    shape = [None, None, schema.features]

    def serve_graph(x: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"particles": model(x, training=False)}

    def serve_attention(elements: tf.Tensor, mask: tf.Tensor) -> dict[str, tf.Tensor]:
        outputs = model(tf.where(mask[..., None] > 0, elements, 0.0), training=False)
        pileup = tf.zeros_like(outputs["bid"])
        return {"bid": outputs["bid"], "id": outputs["id"], "momentum": outputs["momentum"], "pu": pileup}

    if not is_attention_network(model):
        return Serving(serve_graph, [tf.TensorSpec(shape, tf.float32, "x")], [example], onnx_names={"x": "x:0"})
    signature = [tf.TensorSpec(shape, tf.float32, "Xfeat_normed"), tf.TensorSpec([None, None], tf.float32, "mask")]
    mask = (example[..., Element.elemtype] != PADDING).astype(np.float32)
    return Serving(serve_attention, signature, [example, mask])


def guide_of(model: keras.Model, schema: Schema) -> Guide:
    """Return what the export says about those inputs and outputs."""
    if is_attention_network(model):
        return Guide(_ATTENTION_MEANINGS, class_names=schema.classes)
    return Guide(_GRAPH_MEANINGS)
