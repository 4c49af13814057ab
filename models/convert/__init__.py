"""The files that weights come in. None is read with pickle, and none can run code."""
