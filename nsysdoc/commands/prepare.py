"""From the words that a user typed to the record that a run starts with."""

from collections.abc import Sequence

from msgspec.structs import replace

from nsysdoc.commands.typed import Typed, read_typed
from nsysdoc.errors import UsageError
from nsysdoc.host import facts, folders
from nsysdoc.model.record import Record, Source


def record_for(source: Source, words: Sequence[str], wanted_nsys: str | None) -> Record:
    typed = read_typed(words, wanted_nsys)
    if not typed.command.app:
        eaten = [f"; `{flag.value}` was read as the value of --{flag.name}" for flag in typed.command.flags[-1:]]
        hint = f"For example: nsysdoc {source} -- python main.py"
        raise UsageError(f"there is no program to profile{''.join(eaten)}", hint)
    return record_of(source, typed)


def record_of(source: Source, typed: Typed) -> Record:
    output = folders.output_of(typed.command, typed.environment)
    host = replace(facts.quick_facts(typed.path, typed.environment), flags=typed.known, output=output)
    return Record(source, typed.command, host)
