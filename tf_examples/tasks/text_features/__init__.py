"""One vector for each text, from any encoder. It is for `predict` and `export`, and trains nothing."""
