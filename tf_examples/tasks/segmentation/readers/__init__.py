"""Images and volumes with masks: finding the pairs, decoding them, and caching them for random patches."""
