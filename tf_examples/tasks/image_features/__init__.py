"""One vector for each image, from any image classifier. It is for `predict` and `export`, and trains nothing."""
