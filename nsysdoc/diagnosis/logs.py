"""What raw logs alone can show. They hold no process states, and a log that was cut looks like one that stalled."""

import re
from collections import Counter
from collections.abc import Sequence

from nsysdoc.model.answer import Answer, Row
from nsysdoc.model.terms import Confidence, Finding, Phase, Verdict
from nsysdoc.nsys.log import AWAITED, Harmless, LogReader

_NEXT_STEP = "`nsysdoc diagnose` on that machine can prove the cause and find a command that works."
# Last lines after which nsys waits for something, and what that may mean.
_WAITS = {
    r"Embedded Python Version": "Next, nsys runs df and loads NVML; one of them may not have returned",
    r"Getting session manager file lock": "Another process may hold nsys's lock, or its state file is damaged",
    r"Launch agent with|Agent start command": "nsys may have lost SIGCHLD, so that its on_exit handler never ran, "
    "or its agent may be stuck",
    r"Connect to agent tcp|Connecting to 127|Set connect timeout": "Loopback may be down or firewalled",
}
_LONG = 10.0  # seconds for which other processes must log on, to show that the CLI stood still


def explain_logs(logs: Sequence[LogReader]) -> Answer:
    """The logs may be those of several runs. The verdict is that of the first one that went wrong."""
    clis = sorted((log for log in logs if log.is_of_cli), key=lambda log: log.clock[0])
    if not clis:
        advice = "Ask for the whole log folder. The CLI's log is the one with the lowest process id."
        finding = Finding("no-cli-log", "Only the CLI's log has the milestones", Confidence.CONFIRMED, (), advice)
        return Answer(
            Verdict.INCONCLUSIVE, None, "none of these logs is that of the nsys CLI", (finding, *_harmless(logs))
        )
    starts = [*(cli.clock[0] for cli in clis[1:]), float("inf")]
    runs = [
        _run(cli, [log for log in logs if log.is_agent and cli.clock[0] <= log.clock[0] < end])
        for cli, end in zip(clis, starts, strict=True)
    ]
    rows = tuple(
        Row(n, "log", f"nsys {cli.pid}", "", run.verdict, run.phase, run.summary, round(_length(cli), 2), None)
        for n, (cli, run) in enumerate(zip(clis, runs, strict=True), 1)
    )
    worst = min(runs, key=lambda run: (run.verdict is Verdict.HEALTHY, run.verdict is Verdict.INCONCLUSIVE))
    return Answer(worst.verdict, worst.phase, worst.summary, (*worst.findings, *_harmless(logs)), trials=rows)


def _length(log: LogReader) -> float:
    return (log.clock[1] - log.clock[0]) % 86400


def _run(cli: LogReader, agents: list[LogReader]) -> Answer:
    facts, phase = cli.facts(), cli.phase or Phase.PREFLIGHT
    nsys = f"nsys {facts.version}".strip()
    errors = tuple(f"logged: {error.partition(']:')[2][:200]}" for error in facts.errors[-2:])

    def answer(verdict: Verdict, summary: str, name: str, title: str, level: Confidence, *evidence: str) -> Answer:
        return Answer(verdict, phase, summary, (Finding(name, title, level, (*evidence, *errors), _NEXT_STEP),))

    if facts.reports and facts.finished:
        ending = "; the program itself ended with an error or a signal" if facts.app_failed else ""
        return Answer(Verdict.HEALTHY, None, f"{nsys} ran to its end and wrote a report{ending}")
    if cli.fatal:
        return answer(
            Verdict.FAILURE,
            f"{nsys} failed in {phase}",
            "fatal-error",
            "nsys logged a fatal error",
            Confidence.CONFIRMED,
        )
    if facts.finished and phase.before_app:
        title = "The session shut down before the program was started"
        return answer(Verdict.FAILURE, f"{nsys} failed in {phase}", "launch-failed", title, Confidence.CONFIRMED)
    if facts.finished:
        title = (
            "The raw data was never imported"
            if facts.collected
            else "Collection never began: a delay or capture range was not reached"
        )
        return answer(Verdict.NO_REPORT, f"{nsys} ended without a report", "no-report-logged", title, Confidence.LIKELY)

    awaited, meaning = AWAITED[phase]
    last = facts.last.partition("]:")[2]
    evidence = [
        f"the CLI's log never says `{awaited}`, which would mean that {meaning}",
        f"its last line: {last[:200]}",
    ]
    stuck = f"{nsys} got no further than {phase}"
    if phase is Phase.AGENT_START and any(agent.launcher_done for agent in agents) and not cli.cut_off:
        title = "The agent started, yet nsys's on_exit handler never ran: SIGCHLD seems to have been lost inside nsys"
        evidence.append(
            "the agent's log shows that its launcher finished; logs cannot show which library took the signal"
        )
        return answer(Verdict.HANG, stuck, "on-exit-never-fires", title, Confidence.LIKELY, *evidence)
    if phase is Phase.AGENT_START and not cli.cut_off:
        evidence += [f"the agent's last line: {agent.facts().last.partition(']:')[2][:200]}" for agent in agents[:1]]
        last = next((agent.facts().last for agent in agents if "file lock" in agent.facts().last), last)
    guess = next((text for pattern, text in _WAITS.items() if re.search(pattern, last)), "")
    timed_out = any(re.search(r"(?i)time(d )?out", error) for error in errors)
    if phase.before_app and (guess or timed_out) and not cli.cut_off:
        level = Confidence.LIKELY if timed_out else Confidence.POSSIBLE
        return answer(Verdict.HANG, stuck, "log-stops", guess or "nsys gave up waiting", level, *evidence)
    if cli.cut_off:
        evidence.append("the log ends in mid-line, so it was cut off")
    elif later := [agent.clock[1] - cli.clock[1] for agent in agents if agent.clock[1] - cli.clock[1] > _LONG]:
        evidence.append(f"the agent went on logging for {max(later):.0f} s more")
    title = "A stuck run, one that was still going and a shortened log all look like this"
    return answer(
        Verdict.INCONCLUSIVE, f"the log of {nsys} ends in {phase}", "log-ends", title, Confidence.POSSIBLE, *evidence
    )


def _harmless(logs: Sequence[LogReader]) -> list[Finding]:
    counts: Counter[Harmless] = sum((log.harmless for log in logs), Counter())
    evidence = tuple(f"{count} x `{entry.example}`: {entry.why}" for entry, count in counts.most_common())
    title = "These errors and warnings are harmless; healthy runs log them too"
    return [Finding("harmless-lines", title, Confidence.CONFIRMED, evidence, "")] if evidence else []
