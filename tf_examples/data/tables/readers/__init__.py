"""The file formats of tables. Each is registered in `registry.py`, under the kind `table`."""
