"""Matrices that are held as dense pieces, whose rows can be read back and edited."""
