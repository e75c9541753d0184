"""What `profile` does once nsys has been started."""

from pathlib import Path

from msgspec.structs import replace

from nsysdoc.cli.profile_options import Options
from nsysdoc.cli.voice import say
from nsysdoc.commands.prepare import record_of
from nsysdoc.commands.profile import Watching, exit_code, run_guarded
from nsysdoc.config import Settings
from nsysdoc.control.front import Front
from nsysdoc.control.guard import SERVER_TIMEOUT
from nsysdoc.control.launch import Launch
from nsysdoc.host import installs
from nsysdoc.host.facts import SlowFacts
from nsysdoc.model.process import signal_name
from nsysdoc.model.record import Record, Source
from nsysdoc.model.trial import ReportState, Trial


def follow(options: Options, started: Launch, scratch: Path | None, front: Front) -> int:
    settings = options.settings

    def warn(record: Record) -> None:
        warn_of_stall(record, settings, options.timeout or (SERVER_TIMEOUT if options.server else None))

    watching = Watching(scratch, settings, front, say, warn, options.timeout, options.last, options.cure)
    record = run_guarded(record_of(Source.PROFILE, options.typed, options.server), started, watching)
    trial = record.trials[0]
    troubled = _is_troubled(trial)
    if not (troubled or options.always_bundle):
        front.settle(trial.exit_code or 0)
        _say_how_it_ended(record, front)
        return trial.exit_code or 0
    from nsysdoc.cli.profile_trouble import has_news, report_trouble

    if not trial.app_started:
        record = replace(record, host=replace(record.host, flags=installs.known_flags(record.host.nsys.path)))
    if not options.always_bundle and not has_news(record, settings):
        return trial.exit_code or 0
    with SlowFacts(record.host.nsys.path, record.host.environment) as facts:
        record = replace(record, host=facts.added_to(record.host, 1.0))
    return exit_code(report_trouble(record, settings, scratch, options.packing, front, say, troubled=troubled))


def _is_troubled(trial: Trial) -> bool:
    report = trial.report
    unsound = bool(report and (report.state is not ReportState.GOOD or not report.complete))
    # Without a session, as after a usage error or a listing, nsys has said all there is to say.
    had_session = trial.app_started or bool(trial.log.milestones[1:] or trial.log.errors)
    unserved = trial.serving and trial.serving.failure
    complaints = trial.stall or trial.log.exec_error or trial.log.importer_said or unserved
    stood_still = trial.cut_short and trial.standstill
    return bool(complaints or stood_still) or (had_session and unsound)


def _say_how_it_ended(record: Record, front: Front) -> None:
    """A good report may still hold less than the whole run."""
    trial, rank = record.trials[0], record.host.rank
    if not (trial.report and trial.report.size):
        return
    if (trial.exit_code or 0) < 0:
        say(f"nsys itself died of {signal_name(-(trial.exit_code or 0))}; the report was saved as {trial.report.path}")
    elif record.server:
        say(f"the report is {trial.report.path}")
    elif rank and rank.size > 1 and front.has_signalled:
        say(f"rank {rank.rank} was ended from outside, so {trial.report.path} holds only the time until then")


def warn_of_stall(record: Record, settings: Settings, timeout: float | None) -> None:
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
    say(f"no progress for {stall.held:.0f} s {stall.phase.when}{reason or '.'} {waiting}")
