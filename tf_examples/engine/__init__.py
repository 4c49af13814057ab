"""The one training loop, with evaluation, checkpoints and the run folder. It never names a model.

`runtime` must be started before any other module here is imported, because they import TensorFlow.
"""
