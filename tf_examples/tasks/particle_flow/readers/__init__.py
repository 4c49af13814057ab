"""The file formats that events are published in. `find.py` chooses among them."""
