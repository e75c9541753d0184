"""Ending a live session without losing its report."""

import contextlib
import os
import signal
from collections.abc import Mapping

from nsysdoc.host.keeper import Keeper, Probe
from nsysdoc.host.leftovers import Leftovers
from nsysdoc.host.watch import Watch
from nsysdoc.model.process import NSYS_ROLES, Role, Sample
from nsysdoc.nsys.layout import session_of


def begin_stop(nsys: str, sample: Sample, environment: Mapping[str, str]) -> Probe:
    """Writes the report and leaves the app running. The environment must be the run's, for its TMPDIR."""
    return Probe([nsys, "stop", f"--session={session_of(sample)}"], _without_log(environment))


def end(
    run: Keeper, nsys: str, watch: Watch, environment: Mapping[str, str], leftovers: Leftovers, *, stopped: bool
) -> None:
    """Kill all that is left of a run. One that was `stopped` has its report, and gets a moment to end by itself."""
    last = watch.latest
    leftovers.learn(last, again=True)
    if stopped:
        argv = [nsys, "shutdown", f"--session={session_of(last)}", "--kill=sigterm"]
        shutdown = Probe(argv, _without_log(environment))
        run.wait(2.0)
        shutdown.finish(0)
    with leftovers.state_at_rest() if last.living(Role.CLI, Role.AGENT) else contextlib.nullcontext():
        leftovers.learn(_frozen(watch), again=True)
        run.close()


def _frozen(watch: Watch) -> Sample:
    """A last look, with nsys held still, or it could make a file between that look and its death."""
    held: set[int] = set()
    for _ in range(3):  # one may have forked just before it was stopped
        sample = watch.sample()
        if not (running := {process.pid for process in sample.living(*NSYS_ROLES)} - held):
            break
        for pid in running:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGSTOP)
        held |= running
    return sample


def _without_log(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if name != "NVLOG_CONFIG_FILE"}
