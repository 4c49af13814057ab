"""Writes a text for each text: a translation, or the answer to a SQuAD question. It is scored on what it generates."""
