"""Leaving out what a program has printed, but for the lines that an answer rests on."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from nsysdoc.experiment import claims
from nsysdoc.faults.core.catalog import families
from nsysdoc.model.answer import Answer
from nsysdoc.model.printed import NSYS_CHATTER, WITHHELD, for_people, gist_of, without_colours
from nsysdoc.model.record import Record
from nsysdoc.model.server import Serving
from nsysdoc.model.trial import Trial
from nsysdoc.nsys import false_starts

_OF_NSYS = re.compile(rf"{NSYS_CHATTER.pattern}|The target application terminated\.|Executable '\S+' |Not executable$")
# Launchers and engines put a rank, a time or a logger in front of each line.
_PYTHON_FRAME = re.compile(r'(.{0,200}?)\s+File "[^"]+", line \d+,? in \S+$|(.{0,200}?)\s+File "[^"]+", line \d+$')
_EXCEPTION = re.compile(r" ?(?:\| )?[A-Za-z_][\w.]*(?:Error|Exception|Exit|Interrupt|Warning|[A-Z]\w+)(?:: .*|:)?$")
_OF_A_TRACEBACK = re.compile(
    r"Traceback \(most recent call last\):$|\(most recent call first\):$|Fatal Python error: |terminate called "
    r"|^\s*what\(\): |During handling of the above exception|The above exception was the direct cause"
    r"|\bframe #\d+: |^\s*#\d+ +0x[\da-f]+ "
)
_QUOTED_LENGTH = 120  # findings shorten a long line


class OutputFilter:
    def __init__(self, record: Record, answer: Answer) -> None:
        """`answer` is that of the record as it is."""
        self._quotes = [text for finding in answer.findings for text in (finding.title, *finding.evidence)]
        known = (one.pattern for family in families() for one in family.printed)
        self._known = [re.compile(pattern) for pattern in (*known, *map(re.escape, false_starts.MESSAGES))]
        self._salt = os.urandom(16)
        self._needed: set[str] = set()
        # What stays in one trial must stay in all, or the two could no longer be compared.
        texts = (
            trial.output if self.is_all_of_nsys(record, trial) else self.text(trial.output) for trial in record.trials
        )
        self._needed = {gist for text in texts for gist in map(gist_of, text.splitlines()) if gist}

    @staticmethod
    def is_all_of_nsys(record: Record, trial: Trial) -> bool:
        """Whether nothing of the user's has run."""
        alone = record.command.outer is None and not trial.plan.is_control
        return trial.plan.stand_in or (alone and not false_starts.app_may_have_run(trial))

    def text(self, text: str) -> str:
        return (
            for_people("\n".join(line if stays else WITHHELD for line, stays in self._marked(text.splitlines()))) + "\n"
        )

    def record(self, record: Record) -> Record:
        return replace(record, trials=tuple(self._trial(record, trial) for trial in record.trials))

    def _trial(self, record: Record, trial: Trial) -> Trial:
        output = trial.output if self.is_all_of_nsys(record, trial) else self._comparable(trial.output)
        if recording := trial.recording:
            samples = tuple(replace(sample, serving=self._serving(sample.serving)) for sample in recording.samples)
            recording = replace(recording, samples=samples)
        snapshot = trial.snapshot and replace(trial.snapshot, serving=self._serving(trial.snapshot.serving))
        return replace(
            trial, output=output, recording=recording, snapshot=snapshot, serving=self._serving(trial.serving)
        )

    def _serving(self, serving: Serving | None) -> Serving | None:
        if not (serving and serving.failure and serving.failure.exit_code):  # otherwise the words are nsysdoc's
            return serving
        return replace(serving, failure=replace(serving.failure, said=self._comparable(serving.failure.said)))

    def _comparable(self, text: str) -> str:
        """For `explain`: each other line becomes a salted hash, so that two runs still end alike if they did."""
        return "\n".join(line if stays else self._hashed(line) for line, stays in self._marked(text.splitlines()))

    def _hashed(self, line: str) -> str:
        if not (gist := gist_of(line)):
            return ""
        digest = hashlib.blake2b(gist.encode(errors="replace"), digest_size=5, key=self._salt).digest()
        letters = "".join(chr(ord("a") + byte % 26) for byte in digest)  # a digit would not be compared
        return f"{WITHHELD}{'error: ' * claims.is_error(gist)}{letters}]"

    def _marked(self, lines: Iterable[str]) -> Iterator[tuple[str, bool]]:
        indent: int | None = None  # the length of what stands before the lines of a traceback that is under way
        after_frame = False
        for line in (without_colours(line)[:2000].rstrip() for line in lines):
            frame = _PYTHON_FRAME.match(line) if 'File "' in line else None
            rest = line[indent or 0 :]
            is_source = after_frame and rest.startswith("    ")
            ends = indent is not None and bool(_EXCEPTION.match(rest))
            indent = len(frame[1] or frame[2] or "") if frame else None if ends else indent
            indent = indent if frame or is_source or not rest.strip(" ^~") else None
            after_frame = bool(frame)
            yield line, bool(line) and bool(frame or is_source or ends or self._is_needed(line))

    def _is_needed(self, line: str) -> bool:
        start = line.strip()[:_QUOTED_LENGTH]
        return bool(
            _OF_NSYS.match(line)
            or _OF_A_TRACEBACK.search(line)
            or any(
                f": {start}" in quote and (len(start) == _QUOTED_LENGTH or quote.endswith(start))
                for quote in self._quotes
            )
            or any(pattern.search(line) for pattern in self._known)
            or gist_of(line) in self._needed
        )
