"""The file formats of pairs of texts."""
