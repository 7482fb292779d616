"""Exact training: a model's gradient as a coded sum."""
