"""Writes a text for each text: a translation, a summary or an answer. It is scored on what it generates."""
