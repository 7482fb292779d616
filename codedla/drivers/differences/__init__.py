"""Gradients of a black box."""
