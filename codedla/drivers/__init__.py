"""A driver joins a code and a pool to give an answer."""

__all__: list[str] = []
