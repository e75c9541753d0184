"""Reading what a trial has printed."""

import contextlib
import os
import re
from pathlib import Path

OUTPUTS = ("stdout.txt", "stderr.txt")
TAIL = 4000
_PROGRESS_BAR = re.compile(r"\r?\[\d/\d\] \[[=\d% ]+\][^\r\n]*")


def tail(folder: Path) -> str:
    texts = []
    for name in OUTPUTS:
        with contextlib.suppress(OSError), (folder / name).open("rb") as file:
            start = file.seek(max(file.seek(0, os.SEEK_END) - 4 * TAIL, 0))
            text = _PROGRESS_BAR.sub("", file.read().decode(errors="replace"))
            if start or len(text) > TAIL:  # a line that is cut may hold half a secret
                text = text[-TAIL:].partition("\n")[2]
            texts.append(text.replace("\r\n", "\n").strip())
    return "\n".join(filter(None, texts))


class Lookout:
    """Watches output that is still growing for a pattern."""

    def __init__(self, folder: Path, pattern: re.Pattern[str]) -> None:
        self._pattern = pattern
        self._read = dict.fromkeys((folder / name for name in OUTPUTS), 0)

    def sees_it(self) -> bool:
        for path, offset in self._read.items():
            with contextlib.suppress(OSError), path.open("rb") as file:
                file.seek(max(offset - 4096, 0))  # a match may span two reads
                if self._pattern.search(file.read(1 << 22).decode(errors="replace")):
                    return True
                self._read[path] = file.tell()
        return False
