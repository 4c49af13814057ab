"""Fast paths for the layers of `models.fields`."""

FAST_PATHS: dict = {}
