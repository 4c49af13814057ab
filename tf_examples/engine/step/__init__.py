"""One training step. Start reading at `trainer.py`."""
