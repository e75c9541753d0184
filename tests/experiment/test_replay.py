"""Real runs, replayed through today's code. They need no nsys."""

import json
import re
import typing

import msgspec
import pytest
import replay
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from nsysdoc.bundle.redact import Redactor
from nsysdoc.config import default_settings
from nsysdoc.experiment.verdict import diagnose
from nsysdoc.faults.core.catalog import rules
from nsysdoc.faults.core.detector import StallDetector
from nsysdoc.faults.core.replay import replayed
from nsysdoc.model.process import Process, Role, Sample, Session
from nsysdoc.model.record import Record
from nsysdoc.model.recording import Action
from nsysdoc.model.results import dumps
from nsysdoc.model.terms import Phase
from nsysdoc.model.views import Views
from nsysdoc.observe import recorder
from nsysdoc.render import html, markdown

CRITERIA = default_settings().limits.criteria()


def answer_to(record):
    return json.loads(dumps(diagnose(record, default_settings())))


@pytest.mark.xdist_group("recordings")
@pytest.mark.parametrize("name", replay.names())
def test_the_answer_follows_from_the_recording_alone(name):
    record = replay.record_of(name)
    forgotten = {
        "stall": None,
        "stop_reason": None,
        "snapshot": None,
        "marks": (),
        "spans": (),
        "standstill": None,
        "cut_short": False,
    }
    record = replace(record, trials=tuple(replayed(replace(trial, **forgotten)) for trial in record.trials))
    answer = diagnose(record, default_settings())
    assert replay.gist(json.loads(dumps(answer))) == replay.expected(name)
    assert markdown.post(record, answer).startswith("# ")


def test_a_recording_makes_a_page():
    record = replay.record_of("nvml-that-blocks-sigchld")
    assert "stalled for the last" in html.bundle_report(record, diagnose(record, default_settings()))


@pytest.mark.xdist_group("recordings")
def test_every_rule_that_can_be_staged_has_a_recording():
    seen = {finding["id"] for name in replay.names() for finding in answer_to(replay.record_of(name))["findings"]}
    # Symptoms are folded into their fault's evidence. The others take minutes, another nsys or a chance of nsys's own.
    unrecorded = {
        "data-missing",
        "fork-tracing-slow",
        "load-fails-when-traced",
        "report-spins",
        "report-damaged",
        "agent-dies-at-start",
        "agent-needs-sys",
    }
    assert {rule.id for rule in rules() if not rule.reported} - seen <= unrecorded


def own_flags(answer):
    return re.findall(r" (-[-\w]+)", (answer["fix"] or {}).get("command", "").partition(" python")[0])


@pytest.mark.thorough
@pytest.mark.parametrize("name", replay.names())
def test_ordinary_values_of_variables_change_no_answer(name):
    """Each word of the answer and of nsys's messages is made the value of a variable, and so is to be masked."""
    record = replay.record_of(name)
    record = replace(record, trials=tuple(replace(trial, recording=None) for trial in record.trials))
    before = answer_to(record)
    words = set(re.findall(r"[A-Za-z]{6,}", json.dumps([before["findings"], before["fix"], record.trials[0].output])))
    loaded = replace(
        record.host, environment=record.host.environment | {f"V{n}": w for n, w in enumerate(sorted(words))}
    )
    masked = Redactor.for_record(replace(record, host=loaded), {}).record(record)
    after = answer_to(masked)
    for group in (*after["stuck"], *before["stuck"]):
        group["function"] = ""  # that is the user's text
    for crash in filter(None, (after["crash"], before["crash"])):
        crash["function"] = ""
    assert replay.gist(after) == replay.gist(before)
    assert own_flags(after) == own_flags(before)


def test_every_stored_string_says_whose_words_it_holds():
    def untyped(hint, path):
        if hint is str:
            yield path
        elif isinstance(hint, type) and issubclass(hint, msgspec.Struct):
            for name, inner in typing.get_type_hints(hint, include_extras=True).items():
                yield from untyped(inner, f"{hint.__name__}.{name}")
        elif not hasattr(hint, "__metadata__"):
            for inner in typing.get_args(hint):
                yield from untyped(inner, path)

    assert list(untyped(Record, "")) == []


def starting(number, at, cpu, children=()):
    processes = (Process(1, 0, "nsys", Role.CLI, "S", cpu, session=1), *children)
    return Sample(at, Phase.PREFLIGHT, processes, sessions=(Session(1),), number=number)


@settings(max_examples=30)
@given(st.lists(st.tuples(st.integers(1, 150), st.booleans(), st.booleans()), min_size=1, max_size=6))
def test_thinning_changes_no_stall(stretches):
    live, kept = StallDetector(CRITERIA), recorder.Recorder(CRITERIA)
    number, cpu = 0, 0.0
    for index, (length, busy, has_helper) in enumerate(stretches):
        helpers = [Process(2 + index, 1, "df", Role.HELPER, "S", session=1)] * has_helper
        for _ in range(length):
            number, cpu = number + 1, cpu + 0.1 * busy
            kept.add(live.see(starting(number, number / 10, cpu, helpers)).sample, live.relied_on)
    again = StallDetector(CRITERIA)
    for sample in kept.finished(live.relied_on).samples:
        again.see(sample)
    assert again.status.stalls == live.status.stalls


def test_a_long_run_stays_small():
    kept = recorder.Recorder(CRITERIA)
    for number in range(1, 3000):
        kept.add(starting(number, number * 30.0, 0.0, [Process(1 + number, 1, "df", Role.HELPER, "S")]), {5})
    numbers = [sample.number for sample in kept.finished({5}).samples]
    assert (len(numbers) < 40, 5 in numbers, numbers[-1]) == (True, True, 2999)


def test_of_many_sessions_the_stuck_one_is_named():
    """A real hang's processes, beside those of a real run that is under way."""
    hung = replay.record_of("nvml-that-blocks-sigchld").trials[0]
    running = replay.record_of("an-orphan").trials[0].snapshot
    detector = StallDetector(CRITERIA)
    for number in range(1, 9):
        both = replace(
            hung.snapshot,
            at=number / 10,
            number=number,
            processes=(*running.processes, *hung.snapshot.processes),
            sessions=(*running.sessions, *hung.snapshot.sessions),
        )
        stall = detector.see(both).stall
    assert (stall.kind, stall.session) == ("lost-signal", hung.snapshot.sessions[0].id)
    assert Views(both).session(stall.session).processes == hung.snapshot.processes


def test_a_look_at_a_program_that_is_dying_of_the_signal_does_not_erase_where_it_stood():
    trial = replay.record_of("an-app-that-deadlocks-by-itself-has-its-stack-recorded").trials[0]
    *samples, last = (one for one in trial.recording.samples if one.number <= trial.recording.events[0].snapshot)
    dying = tuple(replace(process, threads=()) for process in last.processes)
    signalled = replace(trial.recording.events[0], action=Action.INTERRUPTED)
    recording = replace(trial.recording, samples=(*samples, replace(last, processes=dying)), events=(signalled,))
    assert replayed(replace(trial, recording=recording)).standstill.places == trial.standstill.places != ()


@pytest.mark.parametrize("name", ["a-session-last-seen-as-it-launches", "a-session-last-seen-before-its-log"])
def test_what_a_session_did_after_its_last_sample_is_taken_from_its_log(name):
    """Runs of `watch` on cores so busy that the whole program ran between two samples."""
    trial = replayed(replay.record_of(name).trials[0])
    assert all(session.phase.before_app for sample in trial.recording.samples for session in sample.sessions)
    assert [mark.phase for mark in trial.marks] == list(Phase)[:-1]
    times = [*(mark.at for mark in trial.marks), trial.seconds]
    assert times == sorted(times)


def test_a_session_that_was_ended_before_its_program_got_no_further():
    trial = replayed(replay.record_of("watch-ends-a-hung-nsys-and-lets-the-other-run-finish-name").trials[0])
    assert trial.session not in {session.id for session in trial.recording.samples[-1].sessions}
    assert (trial.phase, trial.app_started) == (Phase.AGENT_START, False)


def test_the_line_that_was_typed_is_not_offered_as_its_own_cure():
    record = replay.record_of("profile-gives-up-when-it-keeps-happening")
    assert answer_to(record)["fix"] is None
    sampling = replace(record.command, flags=())
    assert answer_to(replace(record, command=sampling))["fix"]["loses"] == ["CPU samples", "thread scheduling"]


def says_a_worker_is_lost(code, status, ending=""):
    """Of a real SGLang that lost its scheduler under load, had the two ended with this exit code and wait status."""
    record = replay.record_of("a-worker-that-is-killed-is-named-and-the-load-is-not-blamed")
    trial = record.trials[0]
    samples = tuple(
        replace(one, deaths=tuple(replace(death, exit_status=status) for death in one.deaths))
        for one in trial.recording.samples
    )
    trial = replayed(replace(trial, exit_code=code, recording=replace(trial.recording, samples=samples)))
    return f"has lost a process: sglang::scheduler {ending}" in answer_to(replace(record, trials=(trial,)))["summary"]


@pytest.mark.parametrize(("code", "named"), [(137, True), (1, True), (0, False), (130, False), (143, False)])
def test_a_worker_that_was_reaped_unseen_is_named_unless_its_server_was_asked_to_end(code, named):
    assert says_a_worker_is_lost(code, None, "has died") == named


@pytest.mark.parametrize(("status", "named"), [(0, False), (15, False), (9, True)])
def test_a_worker_that_a_failing_server_shuts_down_in_good_order_is_not_blamed(status, named):
    assert says_a_worker_is_lost(1, status) == named
