"""Stuck places and stacks as plain text."""

from nsysdoc.model.answer import Answer, Stuck
from nsysdoc.model.process import Role
from nsysdoc.model.trial import Trial
from nsysdoc.render.text import lines

_SHOWN_SOURCE = 60


def stuck_row(group: Stuck) -> tuple[str, str, str]:
    """Who, where, and the line itself with what it does there."""
    where = " in ".join(filter(None, (f"{group.file}:{group.line}" * bool(group.file), group.function)))
    source = group.source if len(group.source) <= _SHOWN_SOURCE else f"{group.source[: _SHOWN_SOURCE - 3]}..."
    return group.who, where, "  ".join(filter(None, (source, group.does)))


def shown_groups(answer: Answer) -> list[Stuck]:
    """Those that are stuck, and then the other leads."""
    stuck = {pid for group in answer.stuck for pid in group.pids}
    return [*answer.stuck, *(group for group in answer.threads if not stuck.issuperset(group.pids))]


def grouped(groups: tuple[Stuck, ...]) -> str:
    rows = []
    for group in groups:
        rows += [
            f"{group.who} {group.does}{f': {group.source}' * bool(group.source)}",
            *(f"    {frame}" for frame in group.stack),
        ]
    return lines("\n".join(rows))


def of_all_threads(trial: Trial) -> str:
    """From the last look at the whole job."""
    samples = trial.recording.samples if trial.recording else ()
    looks = sorted((sample for sample in samples if sample.look), key=lambda one: bool(one.look and one.look.whole))
    if not looks:
        return trial.stacks
    rows = []
    for process in looks[-1].having(Role.APP):
        rank = "" if process.rank is None else f", rank {process.rank}"
        rows.append(
            f"== {process.name} {process.pid}{rank}{f' (no stacks: {process.obstacle})' if process.obstacle else ''}"
        )
        for thread in process.threads:
            rows.append(f"thread {thread.tid} {thread.name}: {thread.wait}")
            rows += [f"    {name}" for name in thread.native]
            rows += [f"    {frame.function} ({frame.file}:{frame.line})" for frame in thread.frames]
    return lines("\n".join(rows)) + "\n"
