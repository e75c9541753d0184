"""Turning a .qdstrm that nsys could not import into a report."""

import os
from collections.abc import Callable

from nsysdoc.host import installs, reports
from nsysdoc.host.keeper import ask
from nsysdoc.model.record import Host
from nsysdoc.model.trial import Report, ReportState

_TIMEOUT = 3600.0


def convert(stream: str, host: Host, wake: int, say: Callable[[str], None]) -> Report | None:
    """With any importer of the same version that starts. Others refuse the file."""
    target = stream.removesuffix(".qdstrm") + ".nsys-rep"
    for install in (host.nsys, *host.other_installs):
        if install.importer and not install.importer_error_clean and install.version == host.nsys.version:
            if os.path.exists(target):
                return None
            say(f"nsys left only {stream}; converting it with {install.importer}")
            environment = installs.BARE if install.importer_error else host.environment
            ask([install.importer, "-i", stream, "-o", target], environment, _TIMEOUT, wake=wake)
            if (report := reports.inspect(target)).state is ReportState.GOOD:
                return report
    return None
