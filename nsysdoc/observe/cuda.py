"""The probe of which processes have made a CUDA context."""

from msgspec.structs import replace

from nsysdoc.host import proc
from nsysdoc.model.process import Role, Sample
from nsysdoc.observe.probe import Occasion

CONTEXT_THREAD = "cuda-EvtHandlr"
_INTERVAL = 0.1  # making a context alone takes longer
_MAX_USERS = 1024


class CudaProbe:
    """CUDA starts a thread with each context. Unlike a device file, a thread is not inherited by a fork."""

    def __init__(self) -> None:
        self._users: tuple[int, ...] = ()
        self._looked_at = 0.0

    def __call__(self, sample: Sample, occasion: Occasion) -> Sample:
        if sample.collecting and sample.at > self._looked_at + _INTERVAL and len(self._users) < _MAX_USERS:
            self._looked_at = sample.at
            others = (app.pid for app in sample.living(Role.APP) if app.pid not in self._users)
            self._users = (*self._users, *filter(has_context, others))
        return replace(sample, cuda_users=self._users)


def has_context(pid: int) -> bool:
    return any(proc.read(f"/proc/{pid}/task/{tid}/comm") == f"{CONTEXT_THREAD}\n" for tid in proc.threads(pid))
