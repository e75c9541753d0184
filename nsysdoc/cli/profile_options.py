"""Reading the few options of `profile` from among nsys's, without typer."""

import contextlib
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from nsysdoc.bundle.format import Packing
from nsysdoc.cli.profile import OWN, OWN_SWITCHES
from nsysdoc.cli.values import packing_of
from nsysdoc.cli.voice import say
from nsysdoc.commands.typed import Typed, read_typed
from nsysdoc.config import Settings, settings_with
from nsysdoc.control.launch import Call
from nsysdoc.control.staging import users_call
from nsysdoc.errors import UsageError
from nsysdoc.host import folders
from nsysdoc.nsys import flags, line, presets


class Options(NamedTuple):
    typed: Typed
    settings: Settings
    packing: Packing
    timeout: float | None = None
    last: float | None = None
    cure: bool = False
    always_bundle: bool = False

    def call(self) -> Call:
        return users_call(self.typed.command, self.typed.environment)


def read_options(arguments: Sequence[str]) -> Options:
    own, words = _split(arguments)
    given = {name: values[-1] for name, values in own.items()}
    settings = settings_with(Path(given["config"]) if "config" in given else None)
    bundle, size = Path(given.get("bundle", "")), given.get("max-size", "4MB")
    packing = packing_of(bundle, size, own.get("redact"), "include-report" in own)
    timeout, last = _seconds("timeout", given), _seconds("last", given)
    folders.working_folder()
    nsys = given.get("nsys") or os.environ.get("NSYSDOC_NSYS")
    typed = read_typed(["nsys", "profile", *words], nsys, ask_flags="preset" in given)
    typed = _with_preset(typed, given["preset"]) if "preset" in given else typed
    return Options(typed, settings, packing, timeout, last, "cure" in own, "always-bundle" in own)


def _with_preset(typed: Typed, name: str) -> Typed:
    command = typed.command
    added, variables = presets.additions(name, command, typed.environment, typed.known)
    assignments = tuple(f"{variable}={value}" for variable, value in variables.items())
    words = (*assignments, *(word for flag in added for word in flag.words))
    say(f"preset {name} adds {line.join(words) or 'nothing'}")
    command = replace(command, flags=(*added, *command.flags), assignments=assignments)
    return typed._replace(command=command, environment=typed.environment | variables)


def _split(arguments: Sequence[str]) -> tuple[dict[str, list[str]], list[str]]:
    typed, _ = flags.parse(arguments, OWN, switches=OWN_SWITCHES)
    own: dict[str, list[str]] = {}
    words: list[str] = []
    for flag in typed:
        if flag.name in (*OWN, *OWN_SWITCHES) and flag.words[0].partition("=")[0] == f"--{flag.name}":
            if flag.name in OWN and not flag.value:
                raise UsageError(f"--{flag.name} needs a value")
            own.setdefault(flag.name, []).append(flag.value)
        else:
            words += flag.words
    app = arguments[sum(len(flag.words) for flag in typed) :]
    if [os.path.basename(word) for word in app if word != "--"][:2] == ["nsys", "profile"]:
        raise UsageError(
            "nsysdoc takes the place of nsys here", "Leave out `nsys profile`: nsysdoc profile FLAGS APP..."
        )
    words += app
    if not words:
        raise UsageError("there is no program to profile", "For example: nsysdoc profile -t cuda,nvtx python main.py")
    return own, words


def _seconds(name: str, given: dict[str, str]) -> float | None:
    if name not in given:
        return None
    with contextlib.suppress(ValueError):
        if math.isfinite(value := float(given[name])) and 0 < value < 1e9:
            return value
    raise UsageError(f"--{name} {given[name]}: give a number of seconds above 0")
