"""Readers for on-disk formats, and the order of examples. Nothing here knows a flag, a rank or a device."""
