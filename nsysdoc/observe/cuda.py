"""The probe of which processes have made a CUDA context, and whether their data may have been lost."""

from msgspec.structs import replace

from nsysdoc.host import proc
from nsysdoc.model.process import Role, Sample
from nsysdoc.observe.probe import Occasion

CONTEXT_THREAD = "cuda-EvtHandlr"
GLANCE = 0.1  # seconds. Making a context takes longer, and so does tearing one down
_MAX_USERS = 1024


class CudaProbe:
    """CUDA starts a thread with each context. Unlike a device file, a thread is not inherited by a fork."""

    def __init__(self) -> None:
        self.living: set[int] = set()  # of the users, while nsys collects
        self._users: tuple[int, ...] = ()
        self._forked: set[int] = set()
        self._killed: set[int] = set()
        self._looked_at = 0.0

    def __call__(self, sample: Sample, occasion: Occasion) -> Sample:
        apps = {app.pid for app in sample.living(Role.APP)} if sample.collecting else set()
        if apps and sample.at > self._looked_at + GLANCE and len(self._users) < _MAX_USERS:
            self._looked_at = sample.at
            self._users = (*self._users, *filter(has_context, sorted(apps.difference(self._users))))
        self.living = apps.intersection(self._users)
        self.glance()
        forked, killed = tuple(sorted(self._forked)), tuple(sorted(self._killed))
        return replace(sample, cuda_users=self._users, cuda_forked=forked, cuda_killed=killed)

    def glance(self) -> None:
        """A worker's parent reaps it, so how it ended shows only while the driver tears its context down."""
        for pid in self.living:
            stat = proc.stat(f"{pid}/task/{pid}")
            if stat and stat.only_forked:
                self._forked.add(pid)
            if stat and (stat.exit_status or 0) & 0x7F:
                self._killed.add(pid)


def has_context(pid: int) -> bool:
    return any(proc.read(f"/proc/{pid}/task/{tid}/comm") == f"{CONTEXT_THREAD}\n" for tid in proc.threads(pid))


def is_recording(pid: int) -> bool:
    """Once told to stop, a traced process flushes its data into this file and then closes it."""
    return any(path.endswith("_storage.dat") for path in proc.open_files(pid).values())
