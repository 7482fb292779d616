"""Sums of a function over parts of the data."""
