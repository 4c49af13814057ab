"""Narrow MLPs and their input encodings."""

__all__: list[str] = []
