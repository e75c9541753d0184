"""Ending a live session without losing its report."""

import contextlib
from collections.abc import Mapping

from nsysdoc.host.keeper import Keeper, Probe
from nsysdoc.host.leftovers import Leftovers
from nsysdoc.model.process import Role, Sample
from nsysdoc.nsys.layout import session_of


def begin_stop(nsys: str, sample: Sample, environment: Mapping[str, str]) -> Probe:
    """Writes the report and leaves the app running. The environment must be the run's, for its TMPDIR."""
    return Probe([nsys, "stop", f"--session={session_of(sample)}"], _without_log(environment))


def end(
    run: Keeper, nsys: str, last: Sample, environment: Mapping[str, str], leftovers: Leftovers, *, stopped: bool
) -> None:
    """Kill all that is left of a run. One that was `stopped` has its report, and gets a moment to end by itself."""
    leftovers.learn(last, again=True)
    if stopped:
        argv = [nsys, "shutdown", f"--session={session_of(last)}", "--kill=sigterm"]
        shutdown = Probe(argv, _without_log(environment))
        run.wait(2.0)
        shutdown.finish(0)
    with leftovers.state_at_rest() if last.living(Role.CLI, Role.AGENT) else contextlib.nullcontext():
        run.close()


def _without_log(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if name != "NVLOG_CONFIG_FILE"}
