"""Models that label every pixel or voxel."""

__all__: list[str] = []
