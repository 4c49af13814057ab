"""Tables of numbers and categories.

A table is read in chunks (`files`, `readers`, `in_memory`). A first pass over the training rows learns its `schema`,
and a second turns the cells into arrays in the cache (`encode`).
"""
