"""Image models. All take channels-last RGB in 0..255 and normalise it themselves."""
