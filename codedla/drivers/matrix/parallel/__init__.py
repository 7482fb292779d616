"""A set-up in which the workers read and encode the matrix."""
