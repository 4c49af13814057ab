"""Fast paths: quicker ways to compute what a Keras layer computes, for TensorFlow only.

Start reading at `swap.py`, which lists the layers that have one. `overrides.py` is how a fast path takes the place of a
layer's `call`, and `native.py` compiles the C++ in `csrc/`. A saved or exported model shows no trace of any of them.
"""

from tf_examples.kernels.swap import accelerate

__all__ = ["accelerate"]
