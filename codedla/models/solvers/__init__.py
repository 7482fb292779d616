"""Minimisers of an `Objective`, and the choice among them."""
