"""The file formats of a pre-training corpus."""
