"""Formats that hold named columns, and their use as features."""
