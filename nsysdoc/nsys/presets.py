"""What is known of frameworks and serving engines: configs/presets.yaml."""

import re
from collections.abc import Collection, Mapping, Sequence

from nsysdoc.config import Strict, load
from nsysdoc.errors import UsageError
from nsysdoc.model.command import Command, Flag
from nsysdoc.model.server import Request, Script
from nsysdoc.nsys.flags import spell


class Server(Strict, frozen=True):
    port: int
    health: str
    start: str
    stop: str
    start_body: str = ""
    needs: str = ""


class Preset(Strict, frozen=True):
    flags: dict[str, str] = {}
    variables: dict[str, str] = {}
    spawn: dict[str, str] = {}
    programs: tuple[str, ...] = ()
    server: Server | None = None


def _all() -> dict[str, Preset]:
    return load("presets.yaml", dict[str, Preset])


def named(name: str) -> Preset:
    if name not in _all():
        raise UsageError(f"there is no preset `{name}`", f"There are: {', '.join(_all())}.")
    return _all()[name]


def for_program(app: Sequence[str]) -> Preset:
    """That of the engine which a command names; else an empty one."""
    words = set(re.findall(r"[a-z]+", " ".join(app).lower()))
    return next((preset for preset in _all().values() if words & set(preset.programs)), Preset())


def additions(
    preset: Preset, command: Command, environment: Mapping[str, str], known: Collection[str]
) -> tuple[tuple[Flag, ...], dict[str, str]]:
    """What a preset has that the user has not set. `known` are this nsys's flags, or empty if it did not say."""
    wanted = {
        flag: value for flag, value in preset.flags.items() if not command.value(flag) and (flag in known or not known)
    }
    variables = {variable: value for variable, value in preset.variables.items() if variable not in environment}
    return tuple(spell(*item) for item in wanted.items()), variables


def option_of(app: Sequence[str], name: str) -> str:
    """The last value that a program is given for an option, also within a shell line."""
    values = re.findall(rf"(?:^|\s)--{name}[=\s]+['\"]?([^\s'\"]+)", " ".join(app))
    return values[-1] if values else ""


def completed(script: Script, server: Server, command: Command) -> Script:
    """With the engine's own URLs, where the user has named none."""
    host, port = option_of(command.app, "host"), option_of(command.app, "port") or server.port
    host = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    scheme = "https" if option_of(command.app, "ssl-certfile") else "http"
    given = re.match(r"\w+://[^/]+", script.health)
    root = given[0] if given else f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}"
    ranged = command.value("capture-range").lower() == "cudaprofilerapi"
    return Script(
        script.health or ("" if script.ready else root + server.health),
        script.ready,
        script.warm_up,
        script.load,
        Request(root + server.start, server.start_body) if ranged else None,
        Request(root + server.stop) if ranged else None,
    )
