"""Having a live session write its report."""

from collections.abc import Mapping

from nsysdoc.host.keeper import ShortCommand
from nsysdoc.model.process import Sample
from nsysdoc.nsys.layout import session_of


def command(nsys: str, verb: str, sample: Sample | str, environment: Mapping[str, str], *more: str) -> ShortCommand:
    """`stop` writes the report and leaves the app running. The environment must be the run's, for its TMPDIR."""
    unlogged = {name: value for name, value in environment.items() if name != "NVLOG_CONFIG_FILE"}
    name = sample if isinstance(sample, str) else session_of(sample)
    return ShortCommand([nsys, verb, f"--session={name}", *more], unlogged)
