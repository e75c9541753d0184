"""Gathering the secrets that a record knows of, from its variables, arguments and scripts."""

import contextlib
import itertools
import json
import re
from collections.abc import Iterator, Sequence

from nsysdoc.bundle import network
from nsysdoc.bundle.labelled import labelled
from nsysdoc.bundle.secrets import Secret, is_harmless, policy
from nsysdoc.model.record import Record

_ASSIGNMENT = re.compile(r"[+~]{0,2}([A-Za-z_][\w.@/-]*)=(.*)", re.DOTALL)  # Hydra's too
_SHELL_WORD = re.compile(r"(?:'[^']*'|\"[^\"]*\"|\S)+")
_OPTION = re.compile(r"--?([A-Za-z][\w.-]*)(=.*)?", re.DOTALL)
# A word and the one before it, which give `user:password` to an option.
_LOGIN = re.compile(
    r"(?is)(?:(?:.* )?(?:-u ?|\S*(?:user|username|login|account|userpwd)[ =])[\w.@\\-]+|.* admin):(?!\d+$|/)(.+)"
)


def secrets_of(record: Record) -> set[Secret]:
    command = record.command
    pairs = list(record.host.environment.items())
    for flag in (*command.flags, *command.filed):
        if flag.name == "env-var":
            pairs += [(name, value) for name, _, value in (item.partition("=") for item in flag.value.split(","))]
    snapshots = (trial.snapshot.processes for trial in record.trials if trial.snapshot)
    lines = (("-c", text) for text in (record.server.warm_up, record.server.load)) if record.server else ()
    outer = (command.outer.words, command.outer.assignments) if command.outer else ()
    for argv in {
        command.app,
        command.assignments,
        *outer,
        *lines,
        *(process.argv for found in snapshots for process in found),
    }:
        pairs += _in_command(argv)
    # Scripts set much that is plain and useful, and much that is only a reference to a value.
    secret_sources = {argv for trial in record.trials for argv in trial.secret_sources}
    heard = [Secret(*pair) for argv in secret_sources for pair in _in_command(argv)]
    heard += [Secret(*pair) for secret in heard for pair in _labelled(secret.value)]
    pairs += {secret for secret in heard if secret.is_credential and not secret.value.startswith(("$", "`"))}
    secrets = {Secret(name, value) for name, value in pairs if value and not is_harmless(name)}
    secrets |= {Secret(f"{whole.name}.{name}", part) for whole in secrets for name, part in _labelled(whole.value)}
    return {secret for secret in secrets if secret.is_credential or not _only_says_where(secret, command.app)}


def _only_says_where(secret: Secret, app: Sequence[str]) -> bool:
    """The shell's last folder, or the one that holds the program, whose path the command shows anyway."""
    folder = secret.value.rstrip("/") + "/"
    programs = (*app[:1], *(word for word in app if word.endswith((".py", ".sh"))))
    return secret.name == "OLDPWD" or (folder[0] == "/" and any(word.startswith(folder) for word in programs))


def _labelled(text: str) -> Iterator[tuple[str, str]]:
    """The secret parts of a text such as JSON, a header or a connection string."""
    for name, start, end in (*labelled(text), *(("", *span) for span in network.passwords(text))):
        name, value = name if policy().secret_name.search(name) else "password", text[start:end]
        yield from ((name, value), (name, value.partition(";")[0]))
        with contextlib.suppress(ValueError):
            yield name, json.loads(f'"{value}"')


def _in_command(argv: Sequence[str]) -> Iterator[tuple[str, str]]:
    yield from _in_arguments(argv)
    for word in argv:
        if " " in word:  # a shell line, as after `sh -c`
            yield from _in_arguments([part.strip("'\";") for part in _SHELL_WORD.findall(word)])


def _in_arguments(argv: Sequence[str]) -> Iterator[tuple[str, str]]:
    for index, word in enumerate(argv):
        is_script = index and " " in word and re.fullmatch(r"-[a-z]*c", argv[index - 1])  # it is read word by word
        option, assignment = _OPTION.fullmatch(word), None if is_script else _ASSIGNMENT.fullmatch(word)
        if option and policy().secret_name.search(option[1]):
            values = [option[2][1:]] if option[2] else itertools.takewhile(lambda w: w[:2] != "--", argv[index + 1 :])
            several = option[1].endswith(("-key", "-keys"))  # as vLLM's --api-key takes
            for value in itertools.islice(values, 8 if several else 1):
                yield f"--{option[1]}", value.strip("'\"")
        elif assignment and (assignment[1].isupper() or policy().secret_name.search(assignment[1])):
            yield assignment[1], assignment[2].strip("'\"")
        if not is_script:
            yield from _labelled(word)
        if pair := _LOGIN.fullmatch(f"{argv[index - 1] if index else ''} {word}"):
            yield "password", pair[1]
        for pattern in policy().tokens:
            yield from (("token", found[found.lastindex or 0]) for found in pattern.finditer(word))
