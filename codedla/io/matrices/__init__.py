"""Formats that hold a matrix."""
