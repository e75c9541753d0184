"""The files that a run of nsys leaves behind, above all when it is killed. Only its own are ever touched."""

import contextlib
import fcntl
import glob
import os
import re
import shutil
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from nsysdoc.host import proc
from nsysdoc.model.process import Role, Sample
from nsysdoc.model.trial import LogFacts
from nsysdoc.nsys import layout

_OWN_FILE = re.compile(
    r"/.*/(nsys-report-\w+\.(qdstrm|nsys-rep)|injection_config_\w+|NSys-create-agent-[\w.-]+|[\da-f]{4}(-[\da-f]{4}){3})$"
)
_LOGGED_FILE = re.compile(r"(?:set environment: \w+=(?=.*injection_config_)|Temporary Qdstrm file: )(/.*)")
_RANDOM_NAME = "????-????-????-????"
_SESSION_FOLDER = re.compile(r"/.*/quadd_session_\d+")


class Leftovers:
    """Learns them from the run's own processes and log, since other runs may share the folders."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._tmpdir = glob.escape(layout.tmpdir_of(environment))
        self._state = os.path.join(self._tmpdir, layout.STATE_FOLDER)
        self._inherited = {*environment.values(), *proc.open_files(os.getpid()).values()}
        self._paths: set[str] = set()
        self._seen: set[int] = set()

    def learn(self, sample: Sample, *, again: bool = False) -> None:
        self._seen |= {app.pid for app in sample.having(Role.APP) if app.name == "nsys-launcher"}  # before it is logged
        for process in sample.having(Role.CLI, Role.AGENT_LAUNCHER, Role.AGENT, Role.LAUNCHER, Role.TEE):
            if again or process.pid not in self._seen:
                self._seen.add(process.pid)
                files, sockets = proc.open_files(process.pid).values(), proc.unix_sockets(process.pid) if again else {}
                self._take(*(sockets.get(name, name) for name in files))
                self._take(*(process.argv if process.role is Role.LAUNCHER else ()))
                if again and process.role is Role.CLI:
                    self._take(*(area.path for area in proc.mappings(process.pid)))

    def learn_closed(self, sample: Sample) -> None:
        """For a report, the agent copies the vDSO to a file of a random name, which it removes only as it exits.

        It neither logs that name nor keeps the file open, so its memory is the one proof of whose file it is.
        """
        unclaimed = set(glob.glob(f"{self._tmpdir}/{_RANDOM_NAME}")) - self._paths
        copies = [path for path in unclaimed if os.path.isfile(path) and proc.read(path, 4).startswith("\x7fELF")]
        for agent in sample.living(Role.AGENT) if copies else ():
            for area in proc.own_memory(agent.pid):
                self._take(*(path for path in copies if os.fsencode(os.path.basename(path)) in area))

    def remove(self, log: LogFacts, logs: Path, *, keep_reports: bool = False) -> None:
        """Call it once the run's processes are gone."""
        self._take(*log.streams, *log.reports)
        for written in logs.glob("*.log"):
            with contextlib.suppress(OSError), written.open(errors="replace") as file:
                if "Injection" not in file.readline(200):  # the app's own logs are many, and name nothing
                    self._take(*_LOGGED_FILE.findall(file.read(1 << 21)))
        # The CLI leaves the environment in such a file for nsys-launcher. Only ours names our log's folder.
        # Once the app has begun, that file is gone, and any like it is the app's.
        # That is no proof for a .qdstrm, which can hold the environments of other runs too.
        for path in filter(os.path.isfile, [] if log.app_pid else glob.glob(f"{self._tmpdir}/{_RANDOM_NAME}")):
            with contextlib.suppress(OSError), open(path, "rb") as parameters:
                if os.fsencode(f"{logs.parent}/") in parameters.read(1 << 21):
                    self._take(path)
        namespace = re.sub(r"\D", "", proc.link("/proc/self/ns/pid"))
        patterns = [f"{self._state}/quadd_session_{log.session}"] if log.session else []
        for pid in {*self._seen, log.app_pid or 0} - {0, *filter(proc.lives, self._seen)}:  # that pid is another's now
            patterns += [f"/dev/shm/sem.NSys-*[-_]{pid}-{namespace}-*", f"{self._state}/NSys-*[-_]{pid}-{namespace}-*"]
        for path in self._paths.union(*map(glob.glob, patterns)):
            if os.path.isdir(path):
                shutil.rmtree(path, ignore_errors=True)
            elif not (keep_reports and path.endswith((".qdstrm", ".nsys-rep"))):
                with contextlib.suppress(OSError):
                    os.unlink(path)

    @contextlib.contextmanager
    def state_at_rest(self) -> Iterator[None]:
        """Hold nsys's lock, if it can be had: killing nsys while it makes its state file would damage that for good."""
        with contextlib.ExitStack() as held:
            deadline = time.monotonic() + 0.15
            for path in glob.glob(f"{self._state}/{layout.LOCK_NAME}*"):
                with contextlib.suppress(OSError):
                    file = held.enter_context(open(path, "rb"))
                    while not _lock(file.fileno()) and time.monotonic() < deadline:
                        time.sleep(0.01)
            yield

    def _take(self, *texts: str) -> None:
        for text in set(texts) - self._inherited:
            if found := _OWN_FILE.match(text) or _SESSION_FOLDER.match(text):
                self._paths.add(found[0])


def _lock(descriptor: int) -> bool:
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        return False
    return True
