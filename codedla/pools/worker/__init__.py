"""A worker's end of the protocol."""
