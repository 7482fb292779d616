"""The root's end of the protocol."""
