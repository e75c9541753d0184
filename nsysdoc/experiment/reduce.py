"""Finding the few items that matter among many, with few tests."""

import itertools
from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


def smallest(
    items: Sequence[T],
    enough: Callable[[tuple[T, ...]], bool],
    *,
    first_likely: bool = False,
    foresee: Callable[[list[tuple[T, ...]]], None] = lambda tests: None,
) -> tuple[T, ...]:
    """A subset that is `enough`, from which no single item can be dropped, avoiding late items where it can.

    All of `items` must be known to be enough, and none of them not to be. `enough` need not be monotonic
    (one more flag can hide a fault): the result is always a set that was itself found to be enough.
    It takes about log2(n) tests for each item that is needed. `foresee` is told of two steps' tests at a time.
    """
    needed: tuple[T, ...] = ()
    pool = tuple(items)
    while pool and not (needed and enough(needed)):
        # The shortest prefix that suffices ends in an item that is needed.
        short, long = 0, len(pool)
        for step in itertools.count():
            if long - short <= 1:
                break
            middle = 1 if first_likely and not short and not needed else (short + long) // 2
            if not step % 2:
                cuts = {middle, (short + middle) // 2, (middle + long) // 2} - {short, long}
                foresee([pool[:cut] + needed for cut in sorted(cuts)])
            short, long = (short, middle) if enough(pool[:middle] + needed) else (middle, long)
        needed, pool = (pool[long - 1], *needed), pool[: long - 1]
    return without_spare(needed, enough)


def without_spare(items: tuple[T, ...], enough: Callable[[tuple[T, ...]], bool]) -> tuple[T, ...]:
    for index in reversed(range(len(items) if len(items) > 1 else 0)):
        if enough(fewer := items[:index] + items[index + 1 :]):
            return without_spare(fewer, enough)
    return items
