"""Matrices and tables in and out of files."""

__all__: list[str] = []
