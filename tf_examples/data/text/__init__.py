"""Text: tokenizers, the file formats that several tasks read, and rows of token ids in the cache."""
