"""The tables of a dataset, defined once."""
