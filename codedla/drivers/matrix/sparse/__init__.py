"""Matrices that are held as plain copies: sparse ones, and operators."""
