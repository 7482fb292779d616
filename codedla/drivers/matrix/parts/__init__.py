"""Matrices whose rows the workers load, part by part.

First an *inventory* has each part loaded once, and brings its summary to the root. Knowing the
heights, the root then assigns the rows. A worker keeps what it has loaded until then, loads what it
lacks, and compares each part with its summary.
"""
