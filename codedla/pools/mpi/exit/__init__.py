"""Ending an MPI job in which a rank is stuck. Nothing else touches the interpreter's exit."""
