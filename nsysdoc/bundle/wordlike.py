"""Telling what a person would write, such as a name or a number, from what looks drawn at random."""

import re
from collections.abc import Iterator
from functools import lru_cache

_RUN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_PIECE = re.compile(r"[A-Za-z\d]+")
_CANDIDATE = re.compile(r"[A-Za-z\d+/_-]{16,}")
_HEX = re.compile(r"(?=.*\d)(?=.*[a-fA-F])(?:[a-f\d]{12,}|[A-F\d]{12,})")
_SIZES = re.compile(r"(?<=\d)x(?=\d)")  # as in 8x7B and 128x128x64
_UNSPEAKABLE = re.compile(r"(?i)[b-df-hj-np-tv-xz]{7}|[a-z]{22}")
_SHORT, _TELLING, _TOKEN = 5, 9, 16  # lengths: of what is never random, of what may be, and of a whole token


@lru_cache(1 << 14)
def is_wordlike(piece: str) -> bool:
    """Of letters and digits with nothing between them: `resnet50`, `A22B` and `EngineCore`, but not `Zq7hunter2`."""
    if len(piece) <= _SHORT or re.fullmatch(r"\d{1,13}|0x[\da-f]{1,16}", piece):
        return True
    runs = _RUN.findall(_SIZES.sub("", piece))
    numbers, words = [run for run in runs if run.isdigit()], [run for run in runs if not run.isdigit()]
    if _HEX.fullmatch(piece) or not words or any(map(_UNSPEAKABLE.search, words)) or any(len(n) > 8 for n in numbers):
        return False
    in_real_words = sum(len(word) for word in words if len(word) >= 3 and re.search("(?i)[aeiouy]", word))
    if len(runs) <= 2 or (len(runs) == 3 and len(piece) < _TELLING):
        return len(piece) < _TOKEN or in_real_words > len(piece) / 2
    return len(numbers) <= 1 and in_real_words >= 0.7 * len(piece) and len(piece) / len(runs) >= 2.5


def odd_pieces(text: str) -> list[re.Match[str]]:
    return [piece for piece in _PIECE.finditer(text) if not is_wordlike(piece[0])]


def random_tokens(text: str) -> Iterator[tuple[int, int]]:
    """The spans of whatever looks like a key, a hash or encoded data."""
    for found in _CANDIDATE.finditer(text):
        if span := _token_within(found[0]):
            yield found.start() + span[0], found.start() + span[1]


@lru_cache(1 << 14)
def _token_within(run: str) -> tuple[int, int] | None:
    """Base64 has slashes and dashes of its own, so short pieces beside a random one go with it. Plain words do not."""
    odd = [len(piece[0]) for piece in odd_pieces(run)]
    telling = sum(length for length in odd if length >= _TELLING or "+" in run)  # a temporary name has 8
    if (telling < _TOKEN and len(odd) < 3) or run.startswith("_ZN"):  # a name that C++ has mangled
        return None
    mixed = [p for p in _PIECE.finditer(run) if not (re.fullmatch(r"[a-z]{2,}\d*", p[0]) and is_wordlike(p[0]))]
    return mixed[0].start(), mixed[-1].end()
