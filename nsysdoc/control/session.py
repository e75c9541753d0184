"""Having a live session write its report."""

from collections.abc import Mapping

from nsysdoc.host.keeper import ShortCommand
from nsysdoc.model.process import Sample
from nsysdoc.nsys.layout import session_of


def command(nsys: str, verb: str, sample: Sample | str, environment: Mapping[str, str], *more: str) -> ShortCommand:
    """`stop` writes the report and leaves the app running. The environment must be the run's, for its TMPDIR."""
    name = sample if isinstance(sample, str) else session_of(sample)
    return ShortCommand([nsys, verb, f"--session={name}", *more], unlogged(environment))


def listing(nsys: str, environment: Mapping[str, str]) -> ShortCommand:
    return ShortCommand([nsys, "sessions", "list"], unlogged(environment))


def unlogged(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if name != "NVLOG_CONFIG_FILE"}
