"""A class for each text or pair of texts, or a number where the labels are scores, as in STS-B."""
