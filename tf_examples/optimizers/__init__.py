"""Optimizers and learning-rate schedules. `settings` and `schedules` do not import TensorFlow."""
