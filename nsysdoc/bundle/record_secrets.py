"""Gathering the secrets that a record knows of, from its variables, arguments and scripts."""

import contextlib
import json
import re
from collections.abc import Iterator, Sequence

from nsysdoc.bundle import network
from nsysdoc.bundle.arguments import in_shell_line, private_values
from nsysdoc.bundle.labelled import labelled
from nsysdoc.bundle.own_words import is_keyword
from nsysdoc.bundle.secrets import Secret, is_harmless, policy
from nsysdoc.model.process import NSYS_ROLES
from nsysdoc.model.record import Record
from nsysdoc.nsys import flags

_VARIABLE = re.compile(r"[A-Z_][A-Z\d_]*=\S*")


def secrets_of(record: Record) -> set[Secret]:
    command, commands = record.command, _commands(record)
    given = (
        item for flag in (*command.flags, *command.filed) if flag.name == "env-var" for item in flag.value.split(",")
    )
    assigned = (
        *command.assignments,
        *given,
        *(word for argv in commands for word in argv if _VARIABLE.fullmatch(word)),
    )
    variables = {
        Secret(*pair) for pair in (*record.host.environment.items(), *(a.partition("=")[::2] for a in assigned))
    }
    shown = {word for argv in commands for word in argv} | {word for flag in command.flags for word in flag.words}
    secrets = {
        one for one in variables if one.value and not is_harmless(one.name) and not _is_shown(one, command.app, shown)
    }
    secrets |= {one for argv in commands for one in private_values(argv) if not is_harmless(one.name)}
    # Scripts and the variables of children hold much that is plain and useful.
    heard = {one for trial in record.trials for argv in trial.secret_sources for one in _in_source(argv)}
    secrets |= {one for one in heard if one.is_credential and not one.value.startswith(("$", "`"))}
    parts = (Secret(f"{whole.name}.{name}", part) for whole in secrets | heard for name, part in _labelled(whole.value))
    return secrets | set(parts)


def _commands(record: Record) -> set[tuple[str, ...]]:
    """Those of the user's, as typed or as they were seen to run. nsys's own flags are no part of them."""
    command, script = record.command, record.server
    samples = (one for t in record.trials for one in (*(t.recording.samples if t.recording else ()), t.snapshot) if one)
    seen = {process.argv for sample in samples for process in sample.processes if process.role not in NSYS_ROLES}
    lines = (("-c", f"{text} ") for text in (script.warm_up, script.load)) if script else ()
    outer = (command.outer.words, command.outer.assignments) if command.outer else ()
    return set(map(_without_nsys_flags, (command.app, *outer, *lines, *seen)))


def _without_nsys_flags(argv: tuple[str, ...]) -> tuple[str, ...]:
    at = next((n for n, word in enumerate(argv[1:]) if word in flags.VERBS and argv[n].endswith("nsys")), None)
    return argv if at is None else (*argv[:at], *flags.parse(argv[at + 2 :])[1])


def _in_source(argv: Sequence[str]) -> Iterator[Secret]:
    if argv[:1] == ("-c",):
        yield from in_shell_line(argv[-1])
    elif len(argv) == 1 and "=" in argv[0]:
        yield Secret(*argv[0].partition("=")[::2])
    else:
        yield from private_values(argv)


def _is_shown(variable: Secret, app: Sequence[str], words: set[str]) -> bool:
    """Whether it only repeats what the command shows: some of its words, nsys's flags, or its program's folder."""
    if variable.is_credential:
        return False
    folder, own = variable.value.rstrip("/") + "/", variable.value.replace("'", "").replace('"', "").split()
    programs = (*app[:1], *(word for word in app if word.endswith((".py", ".sh"))))
    if variable.name == "OLDPWD" or (folder[0] == "/" and any(word.startswith(folder) for word in programs)):
        return True
    if len(own) < 2 and not variable.value.startswith("-"):
        return False
    typed, rest = flags.parse(own[2:] if own[1:2] == ["profile"] else own)
    unknown = (word for flag in typed if not is_keyword(flag.name, flag.value) for word in flag.words)
    return {*unknown, *rest} <= {part for word in words for part in word.split()}


def _labelled(text: str) -> Iterator[tuple[str, str]]:
    """The secret parts of a text such as JSON, a header or a connection string."""
    for name, start, end in (*labelled(text), *(("", *span) for span in network.passwords(text))):
        name, value = name if policy().secret_name.search(name) else "password", text[start:end]
        yield from ((name, value), (name, value.partition(";")[0]))
        with contextlib.suppress(ValueError):
            yield name, json.loads(f'"{value}"')
