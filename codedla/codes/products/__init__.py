"""Codes for products, with one reply from each worker."""
