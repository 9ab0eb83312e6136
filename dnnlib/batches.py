"""Cutting a long job into parts of bounded size."""

from collections.abc import Iterator

_PIXELS_PER_BATCH = 2**24
_PICTURES_PER_BATCH = 256


def pictures_per_batch(width: int, height: int) -> int:
    return min(max(_PIXELS_PER_BATCH // (width * height), 1), _PICTURES_PER_BATCH)


def slices(count: int, length: int) -> Iterator[slice]:
    return (slice(start, start + length) for start in range(0, count, length))
