"""codedla's own formats."""
