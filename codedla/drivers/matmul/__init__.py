"""One product of two large matrices."""
