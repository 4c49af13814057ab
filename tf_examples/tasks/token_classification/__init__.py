"""A tag for each word of a sentence, as in named-entity recognition or part-of-speech tagging."""
