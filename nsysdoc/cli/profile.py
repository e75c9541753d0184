"""nsysdoc profile

It sits in people's scripts, so it starts without typer or rich, and reads its own few options from among nsys's.
"""

import contextlib
import math
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from nsysdoc.bundle.format import Packing
from nsysdoc.cli.values import packing_of
from nsysdoc.commands.prepare import record_for
from nsysdoc.commands.profile import Watching, run_guarded
from nsysdoc.config import Settings, settings_with
from nsysdoc.control.relay import ENDING, PASSED_ON
from nsysdoc.errors import HostError, UsageError
from nsysdoc.host import folders, installs
from nsysdoc.host.facts import SlowFacts
from nsysdoc.host.inherited import Interrupts
from nsysdoc.model.record import Record, Source
from nsysdoc.model.trial import ReportState, Trial
from nsysdoc.nsys import flags, line, presets
from nsysdoc.render.text import plain

STALLED, NO_REPORT = 124, 125
_OWN = ("preset", "timeout", "nsys", "config", "bundle", "max-size", "redact")
_OWN_SWITCHES = ("always-bundle", "include-report")


def say(text: str) -> None:
    with contextlib.suppress(OSError):  # a terminal that has hung up must not cost the report
        print(f"nsysdoc: {plain(text)}", file=sys.stderr, flush=True)


def main(arguments: Sequence[str]) -> int:
    own, words = _split(arguments)
    last = {name: values[-1] for name, values in own.items()}
    settings = settings_with(Path(last["config"]) if "config" in last else None)
    packing = packing_of(
        Path(last.get("bundle", "")), last.get("max-size", "4MB"), own.get("redact"), "include-report" in own
    )
    timeout = _seconds(last["timeout"]) if "timeout" in last else None
    record = record_for(Source.PROFILE, ["nsys", "profile", *words], last.get("nsys") or os.environ.get("NSYSDOC_NSYS"))
    if "preset" in last:
        record = _with_preset(record, last["preset"])
    with Interrupts((*ENDING, *PASSED_ON)) as interrupts, contextlib.ExitStack() as stack:
        scratch = None
        with contextlib.suppress(HostError):  # the job must run even if nothing can be logged
            scratch = stack.enter_context(folders.scratch(record.host.spare_folder))
        trial = run_guarded(
            record,
            Watching(
                scratch,
                settings.limits,
                timeout,
                interrupts,
                say,
                lambda trial: _warn(replace(record, trials=(trial,)), settings, timeout),
            ),
        )
        code = _conclude(
            replace(record, trials=(trial,)), settings, scratch, packing, interrupts, "always-bundle" in own
        )
    if code < 0:  # die as nsys did
        with contextlib.suppress(OSError):
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    return code


def _split(arguments: Sequence[str]) -> tuple[dict[str, list[str]], list[str]]:
    typed, _ = flags.parse(arguments, _OWN, switches=_OWN_SWITCHES)
    own: dict[str, list[str]] = {}
    words: list[str] = []
    for flag in typed:
        if flag.name in (*_OWN, *_OWN_SWITCHES) and flag.words[0].partition("=")[0] == f"--{flag.name}":
            if flag.name in _OWN and not flag.value:
                raise UsageError(f"--{flag.name} needs a value")
            own.setdefault(flag.name, []).append(flag.value)
        else:
            words += flag.words
    app = arguments[sum(len(flag.words) for flag in typed) :]
    if [os.path.basename(word) for word in app if word != "--"][:2] == ["nsys", "profile"]:
        raise UsageError(
            "nsysdoc takes the place of nsys here", "Leave out `nsys profile`: nsysdoc profile FLAGS APP..."
        )
    words += app
    if not words:
        raise UsageError("there is no program to profile", "For example: nsysdoc profile -t cuda,nvtx python main.py")
    return own, words


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if math.isfinite(value := float(text)) and value > 0:
            return value
    raise UsageError(f"--timeout {text}: give a number of seconds above 0")


def _with_preset(record: Record, name: str) -> Record:
    command, host = record.command, record.host
    added, variables = presets.additions(
        name, command, host.environment, host.flags or installs.known_flags(host.nsys.path)
    )
    assignments = tuple(f"{variable}={value}" for variable, value in variables.items())
    say(
        f"preset {name} adds {line.join((*assignments, *(word for flag in added for word in flag.words))) or 'nothing'}"
    )
    command = replace(command, flags=(*added, *command.flags), assignments=assignments)
    return replace(record, command=command, host=replace(host, environment=host.environment | variables))


def _warn(record: Record, settings: Settings, timeout: float | None) -> None:
    from nsysdoc.experiment.verdict import diagnose

    stall, answer = record.trials[0].stall, diagnose(record, settings)
    assert stall
    places = [
        f"{one.who} {one.does}{f' at {one.file}:{one.line} in {one.function}' * bool(one.file)}"
        for one in answer.stuck[:3]
    ]
    causes = places or [cause.title for cause in answer.findings[:1] if cause.id != "unexplained"]
    reason = f": {'; '.join(causes)}." if causes else ""
    waiting = (
        f"Waiting up to {timeout:g} s." if timeout else "That proves no hang, so it goes on; --timeout would end it."
    )
    say(f"no progress in {stall.phase} for {stall.held:.0f} s{reason or '.'} {waiting}")


def _conclude(
    record: Record, settings: Settings, scratch: Path | None, packing: Packing, interrupts: Interrupts, always: bool
) -> int:
    trial = record.trials[0]
    state = trial.report.state if trial.report else ReportState.GOOD
    # Without a session, as after a usage error or a listing, nsys has said all there is to say.
    had_session = trial.app_started or bool(trial.log.milestones[1:] or trial.log.errors)
    troubled = bool(trial.stall or trial.log.exec_error) or (had_session and state is not ReportState.GOOD)
    if not (troubled or always):
        return trial.exit_code or 0
    from nsysdoc.cli.profile_trouble import has_news, report_trouble

    if not always and not has_news(record, settings):
        return trial.exit_code or 0

    with SlowFacts(record.host.nsys.path, record.host.environment) as facts:
        record = replace(record, host=facts.added_to(record.host, 1.0))
    return _exit_code(report_trouble(record, settings, scratch, packing, interrupts, say, troubled=troubled))


def _exit_code(trial: Trial) -> int:
    if trial.stall:
        return STALLED
    has_report = trial.report is not None and trial.report.state in (ReportState.GOOD, ReportState.ELSEWHERE)
    return trial.exit_code or (0 if has_report else NO_REPORT)
