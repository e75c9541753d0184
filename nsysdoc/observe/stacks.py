"""Stacks of stuck processes, where the tools are there and ptrace is allowed."""

import os
import shutil
import sysconfig
from collections.abc import Mapping

from nsysdoc.host.keeper import ask
from nsysdoc.model.process import Role, Sample

MAX_PROCESSES = 3
MAX_TEXT = 24_000
_TIMEOUT = 4.0
# Arguments and locals could hold secrets, and symbol servers could hang.
_GDB = (
    *("-nx", "-batch", "--readnever", "-iex", "set debuginfod enabled off", "-iex", "set auto-load off"),
    *("-ex", "set print frame-arguments none", "-ex", "thread apply all -ascending bt 24", "-p"),
)


def stacks_of(sample: Sample, environment: Mapping[str, str], wake: int | None = None, *, native: bool = True) -> str:
    """gdb stops the process for a moment, which `native=False` avoids."""
    search = os.pathsep.join([environment.get("PATH", os.defpath), sysconfig.get_path("scripts")])
    py_spy, gdb = (shutil.which(tool, path=search) for tool in ("py-spy", "gdb"))
    parents = {process.ppid for process in sample.processes}
    apps = sorted(sample.living(Role.APP), key=lambda app: app.pid in parents)  # the leaves are the stuck ones
    texts = []
    for app in [app for app in apps if app.state != "Z"][:MAX_PROCESSES]:
        is_python = "python" in " ".join((app.name, *app.argv[:1], *app.libraries))
        for tool in (
            [py_spy, "dump", "--nonblocking", "--pid"] if is_python else [None],
            [gdb if native else None, *_GDB],
        ):
            if tool[0]:
                said = ask([*map(str, tool), str(app.pid)], {"PATH": search}, _TIMEOUT, wake=wake)
                title = f"{os.path.basename(tool[0])} on {app.name} {app.pid}"
                texts.append(f"== {title}\n{said.text.strip()[:MAX_TEXT] or 'no answer'}\n")
    return "\n".join(texts)
