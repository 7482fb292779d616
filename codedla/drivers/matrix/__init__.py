"""Products with a matrix that stays on the workers."""
