"""Watching one run: its log and its processes, joined into samples."""

import contextlib
import os
import re
import time
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from nsysdoc.host import proc
from nsysdoc.host.facts import loopback_problem
from nsysdoc.host.tree import Tree, session_lock
from nsysdoc.model.process import Role, Sample
from nsysdoc.model.terms import Phase
from nsysdoc.model.trial import LogFacts, Mark, Span
from nsysdoc.nsys import layout
from nsysdoc.nsys.log import LogReader, config_text, exec_error

MAX_SPANS = 300
MAX_MARKS = 200


def trial_folder(scratch: Path, number: int) -> Path:
    """All that is in it goes into the bundle."""
    return scratch / "trials" / f"{number:02}"


def prepare_log(folder: Path, *, full: bool, bounded: bool = False) -> Path:
    """Make a log folder, without which nsys silently logs nothing, and return the config that names it."""
    (folder / "nvlogs").mkdir(parents=True)
    config = folder / "nvlog.config"
    config.write_text(config_text(str(folder / "nvlogs"), full=full, bounded=bounded))
    return config


class Watch:
    def __init__(self, tree: Tree, logs: Path | None, outputs: Sequence[Path] = (), *, has_nsys: bool = True) -> None:
        self.log = LogReader()
        self.latest = Sample(0.0, Phase.PREFLIGHT if has_nsys else Phase.APP_RUN)
        self.marks = [Mark(self.latest.phase, 0.0)]
        self.cost = 0.0  # CPU seconds that the latest sample took
        self._tree, self._logs, self._outputs, self._has_nsys = tree, logs, outputs, has_nsys
        self._started = time.monotonic()
        self._spans: dict[int, Span] = {}
        self._cli_log: Path | None = None
        self._offset = 0

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    @property
    def spans(self) -> tuple[Span, ...]:
        return tuple(self._spans.values())

    def sample(self, *, thorough: bool = False) -> Sample:
        began, at = time.thread_time(), self.elapsed
        # The log first: then no process is older news than the phase that it is judged in.
        self._follow_log()
        phase = self.log.phase or self.latest.phase
        sample = Sample(at, phase, self._tree.sample(at, phase, thorough=thorough), steps=self.log.steps)
        if self._has_nsys:
            phase = self._phase(sample)
            connecting = phase is self.latest.phase is Phase.AGENT_CONNECT
            sample = replace(
                sample,
                phase=phase,
                lock=session_lock(sample.processes) if phase.before_app or thorough else None,
                loopback=loopback_problem() if connecting else "",
                collecting=self.log.collecting,
            )
        self.latest = replace(sample, output=self._printed(sample))
        self._note(self.latest)
        self.cost = time.thread_time() - began
        return self.latest

    def facts(self) -> LogFacts:
        """Of the logs, once the run is over."""
        facts = self.log.facts()
        if self._logs and facts.app_pid and not facts.app_failed:
            for path in self._logs.glob("*.log"):
                with contextlib.suppress(OSError), path.open(errors="replace") as file:
                    if "|quadd_process_launcher_executable|" in (start := file.read(1 << 14)):
                        return replace(facts, exec_error=exec_error(start + file.read(1 << 22)))
        return facts

    def _printed(self, sample: Sample) -> int:
        """Where the output is not ours to measure, all that the app prints still passes through nsys-tee."""
        return (
            sum(map(_size, self._outputs))
            if self._outputs
            else sum(proc.io_bytes(p.pid) for p in sample.having(Role.TEE))
        )

    def _phase(self, sample: Sample) -> Phase:
        if self.log.phase is None:
            guess = layout.phase_without_log(sample)
            return guess if guess.rank > self.latest.phase.rank else self.latest.phase
        if self.log.phase is Phase.APP_RUN and layout.primary_ended(sample, self.log.app_pid):
            return Phase.APP_EXIT
        return self.log.phase

    def _note(self, sample: Sample) -> None:
        marked = {mark.phase for mark in self.marks}
        # Phases too short to be sampled are in the log, timed from its first record.
        missed = [(p, at) for p, at in self.log.marks.items() if p not in marked and p is not sample.phase]
        for phase, at in [*missed, (sample.phase, sample.at)]:
            if phase is not self.marks[-1].phase:
                del self.marks[MAX_MARKS:]
                self.marks.append(Mark(phase, round(min(max(at, self.marks[-1].at), sample.at), 3)))
        now = round(sample.at, 3)
        for process in sample.processes:
            old = self._spans.get(process.pid)
            if not process.dead and (old or len(self._spans) < MAX_SPANS):
                self._spans[process.pid] = Span(process.pid, process.name, process.role, old.start if old else now, now)

    def _follow_log(self) -> None:
        if self._logs is None:
            return
        self._cli_log = self._cli_log or self._find_cli_log(self._logs)
        if self._cli_log is None or _size(self._cli_log) <= self._offset:
            return
        with contextlib.suppress(OSError), self._cli_log.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                if line.endswith(b"\n"):
                    self._offset += len(line)
                    self.log.feed(line.decode(errors="replace"))

    def _find_cli_log(self, folder: Path) -> Path | None:
        clis = {process.pid for process in self.latest.having(Role.CLI)}
        with contextlib.suppress(OSError):
            for path in sorted(folder.iterdir()):
                if (pid := re.search(r"\d+", path.name)) and int(pid[0]) in clis:
                    return path
                with path.open("rb") as file:  # a CLI that was gone before it was ever sampled
                    if not clis and b"]:Create local AgentAPI" in file.read(1 << 18):
                        return path
        return None


def _size(path: Path) -> int:
    try:
        return os.path.getsize(path)
    except OSError:
        return 0
