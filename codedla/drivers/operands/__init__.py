"""Users' matrices, measured and scaled for coding."""
