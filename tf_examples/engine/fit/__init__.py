"""`tf_examples.fit`: a compiled Keras model, trained on many replicas with the result of `model.fit` on one.

Start reading at `run.py`, and go on to `loop.py` and `step.py`. Each replica runs the model's own `train_step` on its
rows of the batch. While that is traced, `overrides.py` makes Keras's gradients, losses and metrics those of the whole
batch.
"""
