"""The probe of what the job's GPUs do. NVML can hang, so it is asked through nvidia-smi, with a time limit."""

import re
import shutil
from collections.abc import Collection, Mapping

from msgspec.structs import replace

from nsysdoc.host import proc
from nsysdoc.host.background import Unhurried
from nsysdoc.host.keeper import ask
from nsysdoc.model.process import Sample
from nsysdoc.model.stacks import Gpu
from nsysdoc.observe.cuda import CONTEXT_THREAD
from nsysdoc.observe.probe import Occasion

_SECONDS, _PATIENCE = 10.0, 0.5  # for nvidia-smi to answer at all, and to answer for this very sample
_STATE = "--query-gpu=index,uuid,utilization.gpu,utilization.memory,power.draw,power.limit"
_USERS = "--query-compute-apps=pid,gpu_uuid"


class GpuProbe:
    def __init__(self, environment: Mapping[str, str], wake: int) -> None:
        self._environment, self._wake = environment, wake
        self._states: Unhurried[tuple[Gpu, ...]] = Unhurried(_PATIENCE)
        self._used_by: dict[frozenset[int], set[str]] = {}

    def __call__(self, sample: Sample, occasion: Occasion) -> Sample:
        if not (sample.look and sample.look.whole) or occasion.before.progress.mover:
            return sample
        processes = sample.look.processes
        users = frozenset(p.pid for p in processes if any(thread.name == CONTEXT_THREAD for thread in p.threads))
        return replace(sample, gpus=self._states.ask(lambda: self._of(users)) or ()) if users else sample

    def _of(self, users: frozenset[int]) -> tuple[Gpu, ...]:
        if users not in self._used_by:
            self._used_by = {users: self._gpus_of(users)}
        return states(self._ask(_STATE), self._used_by[users])

    def _gpus_of(self, pids: Collection[int]) -> set[str]:
        """Their uuids or numbers; none for all. In a container NVML gives the host's pids, which match nothing."""
        rows = (row.split(", ") for row in self._ask(_USERS).splitlines())
        if used := {row[1] for row in rows if len(row) == 2 and row[0].isdecimal() and int(row[0]) in pids}:
            return used
        visible = [proc.environment(pid).get("CUDA_VISIBLE_DEVICES", "") for pid in pids]
        return {name for names in visible for name in names.split(",")} if all(visible) else set()

    def _ask(self, query: str) -> str:
        program = shutil.which("nvidia-smi", path=self._environment.get("PATH"))
        if not program:
            return ""
        said = ask([program, query, "--format=csv,noheader,nounits"], self._environment, _SECONDS, wake=self._wake)
        return said.text


def states(text: str, wanted: Collection[str]) -> tuple[Gpu, ...]:
    """A GPU that cannot tell its use, as under MIG, is left out."""
    found = []
    for index, uuid, busy, memory, rest in re.findall(r"(?m)^(\d{1,3}), (\S+), (\d{1,3}), (\d{1,3}), (.*)", text):
        if not wanted or any(name == index or (name.startswith("GPU-") and uuid.startswith(name)) for name in wanted):
            watts = re.fullmatch(r"(\d{1,5})[\d.]*, ([1-9]\d{0,4})[\d.]*", rest.strip())
            found.append(Gpu(int(index), int(busy), int(memory), 100 * int(watts[1]) // int(watts[2]) if watts else 0))
    return tuple(found)
