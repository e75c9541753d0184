"""Is this machine fit to profile? One line for each thing that can stand in the way.

The real trial has the last word: what looks wrong is a failure only if the trial failed too.
"""

import os
import re
from collections.abc import Iterator

import msgspec

from nsysdoc.diagnosis.signs.startup import folder_trouble
from nsysdoc.model.answer import Answer
from nsysdoc.model.record import Folder, Host, Record
from nsysdoc.model.terms import Term, Verdict
from nsysdoc.model.units import size
from nsysdoc.nsys import line

_PERF_CURE = (
    "Docker: --cap-add=SYS_ADMIN. Pod: securityContext.capabilities.add: [SYS_ADMIN]. Or use -s none --cpuctxsw=none."
)
_ROOM = 1 << 30


class Status(Term):
    OK = "ok"
    WARNING = "warning"
    FAILURE = "failure"
    UNKNOWN = "could not look"


class Check(msgspec.Struct, frozen=True):
    name: str
    status: Status
    detail: str
    cure: str = ""


def checklist(record: Record, answer: Answer) -> list[Check]:
    host = record.host
    checks = [*_installs(host), _driver(host), *_folders(host), *_state(host), *_libraries(host), *_rights(host)]
    if answer.verdict is Verdict.HEALTHY:
        checks = [
            msgspec.structs.replace(c, status=Status.WARNING) if c.status is Status.FAILURE else c for c in checks
        ]
        result = answer.trials[-1]
        return [*checks, Check("trial run", Status.OK, f"`nsys profile` wrote a report in {result.seconds:.1f} s")]
    return [*checks, Check("trial run", Status.FAILURE if record.trials else Status.UNKNOWN, answer.summary)]


def _installs(host: Host) -> Iterator[Check]:
    for install in (host.nsys, *host.other_installs):
        used = install is host.nsys
        name, where = "nsys" if used else "other nsys", f"{install.version} at {install.path}"
        if not install.version:
            yield Check(name, Status.UNKNOWN, f"{install.path} does not tell its version")
        elif not install.importer or install.importer_error:
            trouble = f"cannot start: {install.importer_error}" if install.importer else "is not beside it"
            cure = "Install the library (Debian, Ubuntu: libdw1; RHEL: elfutils-libs)." if "libdw" in trouble else ""
            cure = cure or "Install Nsight Systems whole, or convert each .qdstrm elsewhere."
            yield Check(name, Status.FAILURE if used else Status.WARNING, f"{where}; its importer {trouble}", cure)
        else:
            yield Check(name, Status.OK, f"{where}; its importer starts")


def _driver(host: Host) -> Check:
    if "nvidia-smi" in host.unanswered:
        return Check(
            "driver", Status.UNKNOWN, "nvidia-smi does not answer", "A slow start is cured by nvidia-persistenced."
        )
    if not host.driver:
        cure = "For GPU traces, Docker: --gpus all. Pod: resources.limits with nvidia.com/gpu."
        return Check("driver", Status.WARNING, "no NVIDIA driver is visible, so only the CPU can be traced", cure)
    seen = f"{host.driver}, {', '.join(dict.fromkeys(host.gpus)) or 'GPU unknown'}"
    if not host.driver_cuda or not host.nsys_cuda:
        return Check("driver", Status.UNKNOWN, f"{seen}; its CUDA version cannot be compared with nsys's")
    driver, known = (
        [int(part) for part in re.findall(r"\d+", text)[:2]] for text in (host.driver_cuda, host.nsys_cuda)
    )
    detail = f"{seen}; CUDA {host.driver_cuda}, and nsys knows up to {host.nsys_cuda}"
    if driver > known:
        return Check("driver", Status.WARNING, detail, "Kernels may be missing; `check --gpu` tells. Use a newer nsys.")
    return Check("driver", Status.OK, detail)


def _folders(host: Host) -> Iterator[Check]:
    yield _folder("TMPDIR", host.tmpdir, "Set TMPDIR to a writable folder with room: all raw data goes there.", _ROOM)
    if host.tmpdir.path != "/tmp" or not host.tmp.writable:
        yield _folder("/tmp", host.tmp, "Docker: --tmpfs /tmp. Pod: an emptyDir volume at /tmp.", 0)
    yield _folder("/dev/shm", host.shm, "Docker: --shm-size=1g. Pod: an emptyDir with medium: Memory at /dev/shm.", 0)


def _folder(name: str, folder: Folder, cure: str, room: int) -> Check:
    if trouble := folder_trouble(folder):
        return Check(name, Status.FAILURE, f"{folder.path} {trouble}", cure)
    if folder.free is None:
        return Check(name, Status.OK, f"{folder.path} is writable")
    tight = folder.free < room
    return Check(name, Status.WARNING if tight else Status.OK, f"{folder.path}, {size(folder.free)} free", cure * tight)


def _state(host: Host) -> Iterator[Check]:
    cure = "Use another TMPDIR."
    empty = [path for path, length in host.state_files.items() if not length and ".lock" not in os.path.basename(path)]
    if not host.tmpdir.exists:
        yield Check("nsys's state", Status.UNKNOWN, "there is no TMPDIR to look in")
    elif not host.state_folder.writable:
        yield Check("nsys's state", Status.FAILURE, f"{host.state_folder.path}: {host.state_folder.problem}", cure)
    elif empty:
        yield Check("nsys's state", Status.FAILURE, f"{empty[0]} is empty", f"{cure} Or delete it when no nsys runs.")
    elif host.lock_holder:
        yield Check("nsys's state", Status.FAILURE, f"{host.lock_holder} holds nsys's lock", cure)
    else:
        yield Check("nsys's state", Status.OK, "no damaged state file, and the lock is free")
    if host.loopback:
        yield Check(
            "loopback", Status.FAILURE, host.loopback, "Run `ip link set lo up`, or allow traffic on 127.0.0.1."
        )
    else:
        yield Check("loopback", Status.OK, "127.0.0.1 accepts connections")


def _libraries(host: Host) -> Iterator[Check]:
    preloads = [*line.entries(host.environment, "LD_PRELOAD"), *host.system_preloads]
    cure = "Often harmless. If nsys hangs, `nsysdoc diagnose` tests each one."
    yield (
        Check("preloads", Status.WARNING, ", ".join(preloads), cure)
        if preloads
        else Check("preloads", Status.OK, "none")
    )
    if not host.nvml:
        yield Check("NVML", Status.OK, "none found; nsys works without it")
    elif host.driver and (host.nvml_target.endswith(host.driver) or "WSL2" in host.container):
        yield Check("NVML", Status.OK, f"{host.nvml} is the driver's own")
    else:
        yield Check(
            "NVML", Status.WARNING, f"{host.nvml} does not seem to be the driver's own, and nsys loads it", cure
        )


def _rights(host: Host) -> Iterator[Check]:
    perf = re.search(r"perf_event_open syscall available: (\w+)", host.status)
    paranoid = (
        f"perf_event_paranoid {host.perf_paranoid}" if host.perf_paranoid is not None else "no perf_event_paranoid"
    )
    if not perf:
        yield Check("perf access", Status.UNKNOWN, f"`nsys status -e` did not say; {paranoid}")
    elif perf[1] == "OK":
        yield Check("perf access", Status.OK, f"CPU sampling works; {paranoid}")
    else:
        yield Check("perf access", Status.WARNING, f"denied, so reports have no CPU samples; {paranoid}", _PERF_CURE)
    if host.seccomp is None:
        yield Check("seccomp", Status.UNKNOWN, "the kernel does not say")
    elif host.seccomp and perf and perf[1] != "OK":
        cure = "Docker: --security-opt seccomp=unconfined. Pod: securityContext.seccompProfile.type: Unconfined."
        yield Check("seccomp", Status.WARNING, "a filter is on, and may be what denies perf_event_open", cure)
    else:
        yield Check("seccomp", Status.OK, "a filter is on" if host.seccomp else "off")
    held = ", ".join(host.capabilities) or "none; GPU metrics need SYS_ADMIN, and stacks may need SYS_PTRACE"
    yield Check("capabilities", Status.OK, held)
    floors = {"nofile": 256, "nproc": 64, "as": 8 << 30, "fsize": _ROOM}
    tight = [
        f"{name} is {host.limits[name][0]}"
        for name, floor in floors.items()
        if 0 <= host.limits.get(name, (-1,))[0] < floor
    ]
    tight += [f"memory is {size(host.memory_limit)}"] if host.memory_limit and host.memory_limit < _ROOM else []
    cure = "Raise it with ulimit. Docker: --ulimit, --memory. Pod: resources.limits.memory."
    yield (
        Check("limits", Status.WARNING, ", ".join(tight), cure)
        if tight
        else Check("limits", Status.OK, "none is tight")
    )
    kinds = ", ".join(host.container) or "none recognised"
    if "gVisor" in host.container:
        yield Check(
            "container", Status.WARNING, f"{kinds}: no perf events, and /proc shows less", "Use the runc runtime."
        )
    elif "WSL2" in host.container:
        cure = "If kernels are missing, put CuptiUseRawGpuTimestamps=false into the file that `nsys -z` names."
        yield Check("container", Status.WARNING, f"{kinds}: reports are said to lack kernels there", cure)
    else:
        yield Check("container", Status.OK, kinds)
