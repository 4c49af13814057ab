"""The job line of particleflow 3, which starts with `--spec-file particleflow_spec.yaml`. Start at `commands.py`."""
