"""From the words that a user typed to the record that a run starts with."""

from msgspec.structs import replace

from nsysdoc.commands.typed import Typed
from nsysdoc.errors import UsageError
from nsysdoc.host import facts, folders
from nsysdoc.model.record import Record, Source
from nsysdoc.model.server import Script


def record_of(source: Source, typed: Typed, server: Script | None = None) -> Record:
    output = folders.output_of(typed.command, typed.environment)
    host = replace(facts.quick_facts(typed.path, typed.environment), flags=typed.known, output=output)
    return Record(source, typed.command, host, server=server)


def with_program(source: Source, typed: Typed) -> Typed:
    if not typed.command.app:
        eaten = [f"; `{flag.value}` was read as the value of --{flag.name}" for flag in typed.command.flags[-1:]]
        hint = f"For example: nsysdoc {source} -- python main.py"
        raise UsageError(f"there is no program to profile{''.join(eaten)}", hint)
    return typed
