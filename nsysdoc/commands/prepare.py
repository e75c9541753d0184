"""From the words that a user typed to the record that a run starts with."""

import os
import shlex
import shutil
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from nsysdoc.errors import NsysNotFoundError, UsageError
from nsysdoc.host import facts, folders, installs
from nsysdoc.host.inherited import inherited
from nsysdoc.model.command import Command, Flag
from nsysdoc.model.record import Record, Source
from nsysdoc.nsys import flags

_MAX_COMMAND_FILE = 1 << 20


def record_for(source: Source, words: Sequence[str], wanted_nsys: str | None) -> Record:
    """`words` are an app, flags and an app, or a whole `nsys profile` line."""
    assignments, named, rest = flags.split_pasted(words)
    environment = inherited().environment | {name: value for name, _, value in (a.partition("=") for a in assignments)}
    nsys = installs.find_nsys(wanted_nsys or named, environment)
    path = installs.full_path(nsys, environment)
    if wanted_nsys and os.path.basename(path) != "nsys" and not installs.version_of(path):
        raise NsysNotFoundError(f"{wanted_nsys} is not nsys: its --version does not name Nsight Systems")
    known = installs.known_flags(path) if flags.parse(rest)[0] else ()
    command = replace(read_command(nsys, rest, known, environment), assignments=assignments)
    if not command.app and source is not Source.PROFILE:  # nsys can profile the whole system, or list things
        eaten = (
            f"; `{command.flags[-1].value}` was read as the value of --{command.flags[-1].name}"
            if command.flags
            else ""
        )
        raise UsageError(f"there is no program to profile{eaten}", f"For example: nsysdoc {source} -- python main.py")
    host = replace(facts.quick_facts(path, environment), flags=known, output=folders.output_of(command, environment))
    return Record(source, command, host)


def read_command(nsys: str, words: Sequence[str], known: Sequence[str], environment: Mapping[str, str]) -> Command:
    typed, app = flags.parse(words, known, lambda word: bool(shutil.which(word, path=environment.get("PATH"))))
    command = Command(nsys, typed, app)
    return replace(command, filed=_filed(command.value("command-file"), known))


def _filed(path: str, known: Sequence[str]) -> tuple[Flag, ...]:
    """If the file cannot be read, nsys will say so itself."""
    try:
        with open(path, errors="replace", encoding="utf-8-sig") as file:
            return flags.parse(shlex.split(file.read(_MAX_COMMAND_FILE), comments=True), known)[0]
    except (OSError, ValueError):
        return ()
