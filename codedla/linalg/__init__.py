"""Krylov solvers whose whole state can be saved. SciPy's keep theirs to themselves, and lose
their convergence when restarted from x alone."""
