"""Counts in messages."""


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {plural or f'{noun}s'}"
