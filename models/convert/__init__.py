"""Loads checkpoints. None is read with pickle, and none can run code.

`locate` finds a checkpoint, `keras_files` and `tensors` read its format, and a file named after each family maps the
checkpoint's names to that family's layers.
"""
