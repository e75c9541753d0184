"""Ending a live session without losing its report."""

from collections.abc import Mapping

from nsysdoc.host.keeper import Keeper, Probe


def begin_stop(nsys: str, session: str, environment: Mapping[str, str]) -> Probe:
    """Writes the report and leaves the app running. The environment must be the run's, for its TMPDIR."""
    return Probe([nsys, "stop", f"--session={session}"], _without_log(environment))


def shut_down(run: Keeper, nsys: str, session: str, environment: Mapping[str, str]) -> None:
    """Gives the app and nsys a moment to end by themselves. Without a stop before it, the report is lost."""
    shutdown = Probe([nsys, "shutdown", f"--session={session}", "--kill=sigterm"], _without_log(environment))
    run.wait(2.0)
    shutdown.finish(0)


def _without_log(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if name != "NVLOG_CONFIG_FILE"}
