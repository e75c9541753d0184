"""The probe that asks cuda-gdb which kernel a job waits for. That pauses the process, and does not work under nsys."""

import re
import shutil
from collections.abc import Mapping

from msgspec.structs import replace

from nsysdoc.host.keeper import ask
from nsysdoc.model.process import Sample
from nsysdoc.model.stacks import Activity, Kernel
from nsysdoc.observe.probe import Occasion

_SECONDS = 60.0
_FOCUS = re.compile(r"(?m)^(?:#\d+ +)?(?:0x[\da-f]+ in )?(?!\[)(\S.{0,400}?)<<<.*?>>>.*?(?: at (\S+):(\d+))?$")
_LISTED = re.compile(r"(?m)^\*? +\d+ +\S+ +\d+ +\d+ +Active +0x[\da-f]+ +\S+ +\S+ +(\S.{0,400})")


class KernelProbe:
    """Only for a job that may be paused."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment

    def __call__(self, sample: Sample, occasion: Occasion) -> Sample:
        still = occasion.before.progress.still
        if not (occasion.thorough and sample.look and still and still.seconds >= 1) or sample.sessions:
            return sample
        path = f"{self._environment.get('PATH', '')}:/usr/local/cuda/bin"
        waiting = [thread for thread in still.threads if thread.doing.activity is Activity.GPU]
        if not (waiting and (program := shutil.which("cuda-gdb", path=path))):
            return sample
        argv = [program, "-nx", "-batch", "-iex", "set width 0", "-ex", "info cuda kernels", "-ex", "backtrace 3"]
        said = ask([*argv, "-p", str(waiting[0].process.pid)], self._environment, _SECONDS).text
        return replace(sample, clues=replace(sample.clues, kernel=kernel_in(said)))


def kernel_in(said: str) -> Kernel | None:
    focus, listed = _FOCUS.search(said), _LISTED.search(said)
    if not (name := (focus or listed or ("", ""))[1]):
        return None
    where = f"{focus[2].rpartition('/')[2]}:{focus[3]}" if focus and focus[2] else ""
    return Kernel(name.replace("(anonymous namespace)::", "").partition("(")[0].strip()[:120], where)
