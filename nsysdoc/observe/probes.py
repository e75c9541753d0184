"""The probes that every job is watched with, in the order in which they run."""

from collections.abc import Sequence
from pathlib import Path

from nsysdoc.host.inherited import inherited
from nsysdoc.observe import startup
from nsysdoc.observe.clues import ClueProbe
from nsysdoc.observe.cuda import CudaProbe
from nsysdoc.observe.deaths import DeathProbe
from nsysdoc.observe.gpu import GpuProbe
from nsysdoc.observe.kernels import KernelProbe
from nsysdoc.observe.nccl import NcclProbe
from nsysdoc.observe.nvlog import NvlogProbe
from nsysdoc.observe.pace import Pace
from nsysdoc.observe.printed import OutputProbe
from nsysdoc.observe.probe import Probe
from nsysdoc.observe.processes import ProcessProbe
from nsysdoc.observe.stacks import StackProbe
from nsysdoc.observe.tree import Tree


def standard(
    tree: Tree,
    pace: Pace,
    wake: int,
    logs: NvlogProbe | None = None,
    outputs: Sequence[Path] = (),
) -> list[Probe]:
    return [
        *([logs] if logs else []),
        ProcessProbe(tree),
        startup.session_lock,
        startup.loopback,
        OutputProbe(outputs),
        CudaProbe(),
        StackProbe(pace, wake),
        DeathProbe(),
        ClueProbe(outputs),
        GpuProbe(inherited().environment, wake),
        NcclProbe(),
        *([KernelProbe(inherited().environment)] if pace.may_pause else []),
    ]
