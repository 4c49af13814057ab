"""TensorFlow-only fast paths. They replace a layer's `call` on the object, so a saved model shows no trace."""

from tf_examples.kernels.swap import accelerate

__all__ = ["accelerate"]
