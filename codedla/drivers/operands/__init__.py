"""Users' matrices and batches: checked, measured and scaled for coding."""
