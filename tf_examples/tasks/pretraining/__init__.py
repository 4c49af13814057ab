"""Masked language modelling, with sentence-pair prediction or replaced-token detection where the model has that."""
