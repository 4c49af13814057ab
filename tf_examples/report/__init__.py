"""One self-contained HTML page over run folders. It needs no TensorFlow."""
