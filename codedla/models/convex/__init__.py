"""The convex program behind the ReLU network."""
