"""Runs in which one of nsys's own processes dies: the agent, the launcher or the CLI."""

from collections.abc import Iterator

from nsysdoc.faults.core.evidence import Evidence, Sign
from nsysdoc.faults.core.family import Condition, Family
from nsysdoc.faults.core.moment import Moment
from nsysdoc.model.command import FRESH_TMPDIR, NO_SAMPLING
from nsysdoc.model.process import Role, fatal_signal
from nsysdoc.model.record import Source
from nsysdoc.model.terms import Phase, Verdict
from nsysdoc.nsys import changes, false_starts, layout

family = Family(55, [*false_starts.MESSAGES, "nsys-launcher", "--start-agent", "--session-name"])
LAUNCHER_DIED = family.stall("launcher-died", needs_nsys=True)

family.rule_for_text(
    "agent-dies-at-start",
    "Failed to probe the process (sync). Timeout: 75 sec",
    phases=[Phase.PREFLIGHT, Phase.AGENT_START, Phase.AGENT_CONNECT],
    remedies=[FRESH_TMPDIR],
    seen_as="`Failed to probe the process (sync). Timeout: 75 sec`, at once.",
    title="nsys's agent died as it started",
    advice="Check the free space in TMPDIR and /dev/shm, and the container's memory limit.",
)


@family.in_session
def collecting_without_launcher(now: Moment) -> Iterator[Condition]:
    sample = now.sample
    if sample.collecting and sample.phase.in_app:
        died = any(launcher.dead for launcher in sample.having(Role.LAUNCHER))
        if died if now.in_app else now.wrapping_up_in_silence and not sample.living(Role.LAUNCHER):
            yield Condition(LAUNCHER_DIED, now.limits.lock, proven=True)


@family.rule(
    "launcher-died",
    remedies=[FRESH_TMPDIR],
    seen_as="nsys-launcher is a zombie during collection.",
    title="nsys-launcher has died, so nsys will never hear that your program ended",
    advice="It dies when TMPDIR fills up or something kills it. Free some space; `nsys stop` still saves the report.",
)
def launcher_died(seen: Evidence) -> Sign | None:
    if not seen.trial.stalled(LAUNCHER_DIED):
        return None
    evidence = ["nsys-launcher is gone, and nsys is still collecting"]
    return Sign(evidence, remedies=[changes.process_state(seen.record)], mechanism_seen=True, hopeless=True)


@family.rule(
    "agent-lost-at-start",
    remedies=[NO_SAMPLING],
    seen_as="`Connection to Agent lost`, `Local Endpoint is not available` or `End of file` before the app starts, "
    "now and then, with exit 0 or 1.",
    title="nsys lost its agent as it started, as it does now and then on busy cores",
    advice="Try again. It is rarer with `-s none --cpuctxsw=none`, and on cores that are not overloaded or throttled.",
)
def false_start(seen: Evidence) -> Sign | None:
    if not false_starts.is_false_start(seen.trial) or seen.host.loopback:
        return None
    return Sign([f"nsys lost its agent in {seen.trial.phase}, and exited with {seen.trial.exit_code}"])


@family.rule(
    "agent-lost",
    seen_as="`Connection to Agent lost`, exit 0 and no report.",
    title="nsys's agent died during the run, and the data with it",
    advice="Suspect the out-of-memory killer, or a scheduler that signals every process. Raise the memory limit, or "
    "collect less.",
)
def agent_lost(seen: Evidence) -> Sign | None:
    trial = seen.trial
    # nsys logs it only if a request was under way. Otherwise the CLI just ends, with the session still open.
    left_open = trial.log.collected and false_starts.left_session_open(trial)
    if trial.stall or false_starts.is_false_start(trial) or not (left_open or "Connection to Agent lost" in seen.said):
        return None
    limit = seen.host.memory_limit
    memory = [f"this container may use {limit / 2**30:.1f} GiB of memory"] if limit else []
    return Sign(["nsys lost its connection to the agent before the session ended", *memory])


@family.rule(
    "nsys-killed",
    reported=True,
    seen_as="nsys dies of SIGKILL or SIGTERM, and the report is empty or missing.",
    title="Something killed nsys before it had written the report",
    advice="Ray, Slurm and the out-of-memory killer do that. Stop the session first, and give it time to write.",
)
def nsys_killed(seen: Evidence) -> Sign | None:
    code = seen.trial.exit_code or 0
    if fatal_signal(code) not in ("SIGKILL", "SIGTERM") or code > 0:
        return None
    return Sign([f"nsys itself died of {fatal_signal(code)}"])


@family.rule(
    "stray-agent",
    verdicts=[Verdict.INCONCLUSIVE],
    seen_as="An agent runs on after its `nsys profile` was killed.",
    title="Agent {pid} has outlived its `nsys profile`",
    advice="`nsysdoc attach --salvage PID` saves what it has collected. After that it is safe to kill.",
)
def stray_agent(seen: Evidence) -> Sign | None:
    agents = seen.snapshot.living(Role.AGENT)
    if not agents or seen.snapshot.having(Role.CLI) or seen.record.source is not Source.ATTACH:
        return None
    evidence = [f"its session is {layout.session_of(seen.snapshot)}"]
    return Sign(evidence, {"pid": str(agents[0].pid)}, mechanism_seen=True)
