"""Text: tokenizers, the file formats of each task, and token rows in the cache."""
