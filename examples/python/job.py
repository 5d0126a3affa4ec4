"""Counts words. `glue.py` connects these functions to the grid."""

from collections.abc import Iterator


def map(line: str) -> Iterator[tuple[str, int]]:
    """Gives any number of keys, each with a value."""
    for word in line.replace("\t", " ").replace("\f", " ").replace("\r", " ").split(" "):
        if word:
            yield word, 1


def reduce(a: int, b: int) -> int:
    """Merges two values of a key, the earlier first. It must be associative."""
    return a + b
