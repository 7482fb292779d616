"""Pools keep blocks on workers, run opaque tasks on them and stream the replies."""

__all__: list[str] = []
