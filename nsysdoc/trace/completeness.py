"""Whether a trace lost data, and why. It needs no numpy, because `diagnose` asks it of every report."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from nsysdoc.model.terms import Confidence, Finding

_SPAWN = (
    "nsys cannot trace CUDA in a process that was forked without exec, even with --trace-fork-before-exec. "
    "Start workers with multiprocessing's `spawn` method; for vLLM, set VLLM_WORKER_MULTIPROC_METHOD=spawn."
)
# Findings that inform, where nothing was lost.
_NOTES = ("graphs-recorded-whole", "no-gpu-activity", "stopped-mid-kernel")


@dataclass
class Census:
    """What a trace holds, in counts."""

    is_nsys: bool = True
    has_gpu: bool = False
    messages: list[tuple[int, str]] = field(default_factory=list)  # nsys's diagnostics, each with its process
    kernels: dict[int, int] = field(default_factory=dict)  # by process
    launches: dict[int, int] = field(default_factory=dict)
    graphs: int = 0
    cut_off: str = ""

    def saying(self, pattern: str) -> dict[int, str]:
        return {pid: text for pid, text in self.messages if re.search(pattern, text)}


def is_complete(findings: Collection[Finding]) -> bool:
    return all(finding.id in _NOTES for finding in findings)


def missing_data(
    census: Census, cuda_users: Collection[int] | None = None, *, stopped: bool = False
) -> Iterator[Finding]:
    """`cuda_users` are the processes seen to use CUDA, if the run was watched. `stopped`: it was ended on purpose."""
    if census.cut_off:
        title = "The trace is cut off or damaged, so only what comes before that was read"
        advice = "Copy it again, and let the profiler finish writing."
        yield Finding("cut-off", title, Confidence.CONFIRMED, (census.cut_off,), advice)
    causes = list(_lost(census, cuda_users, stopped))
    yield from causes
    if census.graphs:
        title = f"{census.graphs} CUDA graph launches were recorded whole, so the kernels inside them have no rows"
        yield Finding("graphs-recorded-whole", title, Confidence.CONFIRMED, (), "Profile with --cuda-graph-trace=node.")
    elif not causes and not census.kernels and cuda_users is None and not census.cut_off:
        advice = "If the program does use a GPU, record with ProfilerActivity.CUDA, and not under nsys: only one can."
        advice = (
            "If the program does use a GPU, profile with `-t cuda` where one is visible." if census.is_nsys else advice
        )
        yield Finding("no-gpu-activity", "The trace holds no GPU kernels", Confidence.CONFIRMED, (), advice)


def _lost(census: Census, cuda_users: Collection[int] | None, stopped: bool) -> Iterator[Finding]:
    kernels, launches = sum(census.kernels.values()), sum(census.launches.values())
    traced = {
        *census.saying("CUDA injection initialized|Number of CUDA events collected"),
        *census.kernels,
        *census.launches,
    }
    # Every process without CUDA gets "No CUDA events collected" and "might have not been started correctly",
    # so those two prove nothing while any other process has data.
    unflushed = census.saying("Not all CUDA events might have been collected")
    killed = {pid: text for pid, text in unflushed.items() if pid in traced and pid not in census.kernels}
    dropped = census.saying(r"incomplete CUPTI events dropped: [1-9]")
    unfinished = {pid for pid in unflushed if census.launches.get(pid, 0) > census.kernels.get(pid, launches)}
    too_new = census.saying(r"driver version .* is not supported by this build")

    if too_new and not kernels:
        evidence = tuple(f"nsys: {text[:200]}" for text in list(too_new.values())[:1])
        yield Finding(
            "driver-too-new", "The driver is newer than this nsys", Confidence.LIKELY, evidence, "Use a newer nsys."
        )
    elif dropped or unfinished:
        evidence = (
            f"{launches} launches, {kernels} kernels",
            *(f"nsys: {t.partition('. ')[0]}" for t in dropped.values()),
        )
        title = "Profiling stopped before a kernel had ended, so that kernel is missing"
        advice = "If the program hung, the first launch without a kernel is the one that never ended. Else stop later."
        yield Finding(
            "stopped-mid-kernel" if stopped else "kernel-never-ended", title, Confidence.CONFIRMED, evidence[:3], advice
        )
    elif killed and not stopped:
        title = f"Process {min(killed)} was killed before its CUDA data was flushed"
        advice = "End it with SIGTERM or Ctrl-C, not SIGKILL or os._exit; or run `nsys stop` first."
        yield Finding("killed-before-flush", title, Confidence.LIKELY, (f"nsys: {killed[min(killed)]}",), advice)
    elif launches and not kernels and not census.graphs and not census.cut_off:
        advice = (
            "Run one profiler at a time, with a CUPTI at least as new as the driver. On WSL2 it is reported to help to "
            "put CuptiUseRawGpuTimestamps=false into the file that `nsys -z` names."
        )
        yield Finding(
            "no-kernels", f"{launches} kernels were launched and none was recorded", Confidence.CONFIRMED, (), advice
        )

    if cuda_users is not None:
        if untraced := sorted(set(cuda_users) - traced):
            evidence = (f"process {untraced[0]} had a CUDA context, and the report holds nothing of it",)
            yield Finding(
                "forked-worker", "CUDA ran in a worker that nsys did not trace", Confidence.LIKELY, evidence, _SPAWN
            )
    elif census.has_gpu and not traced and not too_new and census.saying("No CUDA events collected"):
        title = "No CUDA activity was recorded; if the program used CUDA, it likely did so in a forked worker"
        evidence = ("a GPU was there and CUDA tracing was on, but no traced process called CUDA",)
        yield Finding("forked-worker", title, Confidence.POSSIBLE, evidence, _SPAWN)
