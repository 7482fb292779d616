"""Errands under a root: single calls for whichever worker is free, beside the rounds."""
