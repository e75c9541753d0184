"""Which parts of a record are nsysdoc's and nsys's own words, and which are the user's.

Masking the former would hide nothing, since anyone can guess them, and would spoil the cause and the fix.
"""

import re
import typing
from collections.abc import Iterator
from functools import cache
from typing import Any

from nsysdoc.config import default_settings
from nsysdoc.faults.core.catalog import families
from nsysdoc.model.command import FLAG_EDITS, Change, Edit, Flag
from nsysdoc.model.record import Record
from nsysdoc.model.stacks import Frame, Origin
from nsysdoc.model.text import OWN
from nsysdoc.nsys import flags, line

# The values of these flags come from a list in nsys's help. Any other may be a path or a name of the user's.
_KEYWORD_FLAGS = re.compile(
    r"trace|sample|cpuctxsw|backtrace|capture-range(-end)?|wait|kill|export|pytorch|mpi-impl|cudabacktrace|"
    r"cuda-graph-trace|python-backtrace|gpu-metrics-devices?"
)
_PLAIN_VALUE = re.compile(r"true|false|none|[\d.]{1,7}")
_NAME = re.compile(r"[a-zA-Z-]+")


@cache
def own_fields(kind: type) -> frozenset[str]:
    """The fields of a stored record that are of the type OwnText. Of a mapping, that is said of its keys."""

    def is_own(hint: Any) -> bool:
        return OWN in getattr(hint, "__metadata__", ()) or any(map(is_own, typing.get_args(hint)))

    return frozenset(name for name, hint in typing.get_type_hints(kind, include_extras=True).items() if is_own(hint))


def is_keyword(flag: str, value: str) -> bool:
    return bool(_PLAIN_VALUE.fullmatch(value) or (_KEYWORD_FLAGS.fullmatch(flag) and re.fullmatch(r"[\w,:-]*", value)))


def own_parts(item: object) -> frozenset[str]:
    """The fields of one record that hold no words of the user's."""
    if isinstance(item, Flag) and _NAME.fullmatch(item.name):
        return frozenset(("name", "value", "words") if is_keyword(item.name, item.value) else ("name",))
    if isinstance(item, Change) and item.edit in (*FLAG_EDITS, Edit.HIDE_LIBRARY, Edit.LIMIT):
        return frozenset(
            ("name", "value") if item.edit is Edit.LIMIT or is_keyword(item.name, item.value) else ("name",)
        )
    if isinstance(item, Frame) and item.origin is Origin.PYTHON:
        return frozenset(Frame.__struct_fields__)
    kind: type = type(item)
    return own_fields(kind)


def phrases(record: Record) -> set[str]:
    """The same words as they stand in running text: in a command line, or in a message of nsys's."""
    changes = {change for trial in record.trials for change in trial.plan.changes}
    added = (flags.spell(change.name, change.value) for change in changes if change.edit is Edit.SET_FLAG)
    settings, typed = default_settings(), tuple(flag.name for flag in record.command.flags)
    return {
        *(word for family in families() for word in family.words),
        *(text for flag in (*record.command.flags, *added) for text in _spellings(flag)),
        *(f"matches '{name}'" for name in record.host.flags if name.startswith(typed)),
        *line.SHELL_WORDS,
        *line.LIST_VARIABLES,
        *settings.optional_libraries,
        *(f"{before}{name}" for name in settings.tracers for before in ("-t ", ",")),
    }


def _spellings(flag: Flag) -> Iterator[str]:
    if not _NAME.fullmatch(flag.name):
        return
    yield from (f"--{flag.name}", flag.words[0].partition("=")[0] if flag.words[0].startswith("--") else "")
    if is_keyword(flag.name, flag.value):
        yield from (" ".join(flag.words), *(word for word in flag.words if word.startswith("-")))
        yield from (f"'{value}'" for value in flag.value.split(","))  # as nsys quotes one that it refuses
