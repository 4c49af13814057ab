"""The numbers of a run: typed recipe classes, and one YAML file per model family in `families/`."""
