"""Gradient codes: who adds up which parts of a sum, and which of their replies give the whole."""
