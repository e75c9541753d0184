"""Where a serving engine will answer, and with which key, from its command and its configuration file."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

from msgspec.structs import replace

from nsysdoc.config import read_users_yaml
from nsysdoc.errors import ConfigError
from nsysdoc.host.folders import bounded
from nsysdoc.host.web import UNIX
from nsysdoc.model.command import Command
from nsysdoc.model.server import HttpRequest, Script
from nsysdoc.nsys import presets

_OPTION = re.compile(r"""(?:^|\s)--([\w-]+)[=\s]+['"]?((?!--)[^\s'";]+)""")


def options_of(app: Sequence[str], folder: str = "") -> dict[str, str]:
    """By their names with dashes. The command overrides its --config file, and may be a shell line."""
    typed = {name.replace("_", "-"): value for name, value in _OPTION.findall(" ".join(app))}
    filed: dict[str, str] = bounded(lambda: _filed(Path(folder, typed["config"])), 2.0, {}) if "config" in typed else {}
    return filed | typed


def _filed(path: Path) -> dict[str, str]:
    """If the file cannot be read, the engine will say so itself."""
    try:
        entries = read_users_yaml(path).items()
    except ConfigError:
        return {}
    values = ((name, value[0] if isinstance(value, list) and value else value) for name, value in entries)
    return {str(name).replace("_", "-"): str(value) for name, value in values if value is not None}


def engine_key(app: Sequence[str], environment: Mapping[str, str], folder: str = "", preset: str | None = None) -> str:
    """What the engine wants to see before it starts or stops its profiler."""
    server = (presets.named(preset) if preset else presets.for_program(app)).server
    given = {**environment, **options_of(app, folder)}
    return next((given[name] for name in (server.keys if server else ("api-key",)) if name in given), "")


def script_for(asked: Script, command: Command, preset: str | None = None, folder: str = "") -> Script | None:
    """With the engine's own URLs where the user has named none. None if there is no server to drive."""
    server = (presets.named(preset).server if preset else None) or presets.engine_in(command.app)
    given = re.match(r"[\w+]+://[^/]+", asked.health)
    if not server or not (root := given[0] if given else _root(options_of(command.app, folder), server.port, folder)):
        return None if asked == Script() else asked
    ranged = command.value("capture-range").lower() == "cudaprofilerapi"
    return replace(
        asked,
        health=asked.health or ("" if asked.ready else root + server.health),
        start=HttpRequest(root + server.start, server.start_body) if ranged else None,
        stop=HttpRequest(root + server.stop) if ranged else None,
    )


def _root(options: Mapping[str, str], usual_port: int, folder: str) -> str:
    """Empty where a shell has still to fill in the address."""
    host, port, path = options.get("host", ""), options.get("port", str(usual_port)), options.get("uds", "")
    if re.search(r"[$`]", path or host) or not (path or port.isdecimal()):
        return ""
    if path:
        return UNIX + quote(os.fsencode(os.path.abspath(os.path.join(folder, path))), safe="")
    host = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"{'https' if 'ssl-certfile' in options else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
