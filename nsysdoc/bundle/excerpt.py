"""Reading a file that may be huge as masked text: its head and its tail, in constant memory."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from nsysdoc.nsys.log import HEADER

CHUNK = 1 << 20
MAX_LINE = 1 << 18


def shares(sizes: Sequence[int], total: int) -> list[int]:
    """Small files whole, and what is left in equal parts for the large ones."""
    left, level = total, total
    for index, size in enumerate(sorted(sizes)):
        level = left // (len(sizes) - index)
        if size > level:
            break
        left, level = left - size, total
    return [min(size, level) for size in sizes]


def excerpt(path: Path, size: int, keep: int, cleaned: Callable[[str], str]) -> Iterator[bytes]:
    with path.open("rb") as file:
        if keep >= size:
            yield from _masked(file, size, cleaned)
            return
        yield from _masked(file, keep // 2, cleaned)
        head = file.tell()
        # The tail starts at a whole line, and in a log at a whole record: a value needs its name beside it.
        file.seek(max(size - keep // 2, head))
        _skip_line(file)
        while path.suffix == ".log" and (line := file.readline(MAX_LINE)):
            if HEADER.match(line[:400].decode(errors="replace")):
                file.seek(-len(line), 1)
                break
        yield f"\n[nsysdoc left out {file.tell() - head} bytes here]\n".encode()
        yield from _masked(file, size, cleaned)


def _skip_line(file: BinaryIO) -> None:
    while (piece := file.readline(MAX_LINE)) and not piece.endswith(b"\n"):
        pass


def _masked(file: BinaryIO, end: int, cleaned: Callable[[str], str]) -> Iterator[bytes]:
    def clean(raw: bytes) -> bytes:
        return cleaned(raw.decode(errors="surrogateescape")).encode(errors="backslashreplace")

    lines: list[bytes] = []
    position, held = file.tell(), 0
    while position < end and (line := file.readline(MAX_LINE)):
        position, held = position + len(line), held + len(line)
        if len(line) == MAX_LINE and not line.endswith(b"\n"):
            # Masked first and cut afterwards, well short of the edge, so that no value is cut in two.
            before = clean(b"".join(lines))
            whole = clean(b"".join((*lines, line, b'"')))[len(before) :]
            yield before + whole[: min(len(whole) // 2, max(end - position + len(line), 0))] + b"[line cut]\n"
            _skip_line(file)
            lines, position, held = [], file.tell(), 0
        elif held > 2 * CHUNK or (held > CHUNK and HEADER.match(line[:400].decode(errors="replace"))):
            yield clean(b"".join(lines))
            lines, held = [line], len(line)
        else:
            lines.append(line)
    yield clean(b"".join(lines))
