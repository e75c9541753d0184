"""nsys's chance failures cannot be staged at will, so they are put into a real record."""

from lab import DATA
from msgspec.structs import replace

from nsysdoc.bundle.read import read
from nsysdoc.config import default_matrix
from nsysdoc.diagnosis.search import Scope, next_trial
from nsysdoc.diagnosis.verdict import diagnose
from nsysdoc.model.terms import Phase
from nsysdoc.model.trial import Mark, Plan, Purpose, Stall, StallKind, Trial

RECORD = read(DATA / "bundle-format-1.tar.gz").record
GOOD = replace(RECORD.trials[-1], plan=Plan(Purpose.FIRST))
CRASH = Trial(1, GOOD.plan, "", 0.3, (Mark(Phase.APP_LAUNCH, 0.1),), 1, output="Connection to Agent lost.")


def record_of(*trials):
    return replace(RECORD, trials=tuple(replace(trial, number=n) for n, trial in enumerate(trials, 1)))


def test_one_is_repeated_and_then_only_noted():
    assert next_trial(record_of(CRASH), default_matrix(), Scope(9)).plan == GOOD.plan
    assert next_trial(record_of(CRASH, GOOD), default_matrix(), Scope(9)).plan is None
    answer = diagnose(record_of(CRASH, GOOD), default_matrix())
    assert (answer.verdict, [finding.id for finding in answer.findings]) == ("healthy", ["agent-crashes-on-start"])


def test_four_in_a_row_are_the_fault():
    record = record_of(*[CRASH] * 4)
    assert next_trial(record, default_matrix(), Scope(9)).plan.purpose is Purpose.ALL_OFF
    answer = diagnose(record, default_matrix())
    assert (answer.verdict, answer.fix.command) == ("failure", "nsys profile -s none --cpuctxsw=none python main.py")


def test_a_cure_outlives_one_unrelated_failure_but_not_its_own_fault():
    hang, bare, cured = RECORD.trials
    mishap = replace(cured, exit_code=None, stall=Stall(StallKind.IDLE, Phase.REPORT, 11.0, 10.0, False))
    record = record_of(hang, bare, mishap)
    while plan := next_trial(record, default_matrix(), Scope(20)).plan:
        record = record_of(*record.trials, replace(cured, plan=plan))
    answer = diagnose(record, default_matrix())
    assert (answer.fix.verified, "one other run failed" in answer.fix.note) == (True, True)
    assert [finding.id for finding in answer.findings] == ["on-exit-never-fires"]
    relapse = replace(hang, plan=cured.plan)
    assert diagnose(record_of(hang, bare, relapse, *[cured] * 5), default_matrix()).fix is None
