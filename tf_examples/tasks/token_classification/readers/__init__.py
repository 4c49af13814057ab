"""The readers of the kind `tagged_text`. Each has `read(path, columns)`, which yields a file's `Sentence`s."""
