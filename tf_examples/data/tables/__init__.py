"""Tables of numbers and categories: read in chunks, described by a schema, and cached as arrays."""
