"""Models that make images."""

__all__: list[str] = []
