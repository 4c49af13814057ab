"""The one training engine. It never names a model. Start reading at `train.py`.

`runtime.start` must be called before any other module here is imported, because they import TensorFlow.
"""
