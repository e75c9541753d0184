"""nsys's chance failures: its race made certain on real nsys, and rarer sequences put into a real record."""

import pytest
from lab import DATA, PROFILE
from msgspec.structs import replace

from nsysdoc.bundle.read import read
from nsysdoc.config import default_settings
from nsysdoc.experiment.lookup import Scope
from nsysdoc.experiment.search import next_trials
from nsysdoc.experiment.verdict import diagnose
from nsysdoc.model.terms import Phase
from nsysdoc.model.trial import LogFacts, Mark, Plan, Purpose, Stall, Trial

pytestmark = pytest.mark.recorded

RECORD = read(DATA / "bundle-format-1.tar.gz").record
GOOD = replace(RECORD.trials[-1], plan=Plan(Purpose.FIRST))
CRASH = Trial(1, GOOD.plan, "", 0.3, (Mark(Phase.APP_LAUNCH, 0.1),), 1, output="Connection to Agent lost.")


def lose_agent(lab, times, when="AT_ONCE"):
    lab.stages_lost_agent = True
    (lab.root / "turns").mkdir()
    for turn in range(times):
        (lab.root / "turns" / str(turn)).touch()
    lab.env["LD_PRELOAD"] = lab.build("late_close.c", "liblate.so", f"-D{when}", f'-DROOT="{lab.root}"')
    lab.app("import time; open('../runs', 'a').write('.'); open('../due', 'w'); time.sleep(1)")


@pytest.mark.parametrize("when", ["AT_ONCE", "AT_LAUNCH"])
def test_profile_starts_again_while_the_app_has_not_run(lab, when):
    lose_agent(lab, 2, when)
    ran = lab.nsysdoc(*PROFILE, "-o", "out", "python", "main.py")
    assert (ran.code, (lab.root / "runs").read_text(), lab.strays()) == (0, ".", []), ran.err
    assert ran.err.count("starting again") >= 2
    assert sorted(path.name for path in lab.cwd.iterdir()) == ["main.py", "out.nsys-rep"]


def test_profile_gives_up_when_it_keeps_happening(lab):
    lose_agent(lab, 9)
    ran = lab.nsysdoc(*PROFILE, "python", "main.py")
    assert (ran.code != 0, ran.err.count("starting again"), lab.strays()) == (True, 3, [])
    assert "nsys lost its agent as it started" in ran.err


def test_profile_never_starts_the_app_twice(lab):
    lose_agent(lab, 1, "IN_APP")
    ran = lab.nsysdoc(*PROFILE, "python", "main.py")
    assert (ran.code != 0, (lab.root / "runs").read_text(), "starting again" in ran.err) == (True, ".", False)


@pytest.mark.parametrize("command", [["diagnose", "--json", "--", "true"], ["check", "--json"]])
def test_a_lost_race_is_no_fault_of_the_command(lab, command):
    lose_agent(lab, 1)
    answer = lab.nsysdoc(*command).json
    assert (answer["verdict"], answer["findings"][-1]["id"], lab.strays()) == ("healthy", "agent-lost-at-start", [])


def record_of(*trials):
    return replace(RECORD, trials=tuple(replace(trial, number=n) for n, trial in enumerate(trials, 1)))


def planned(record, max_runs):
    return next_trials(record, default_settings(), Scope(max_runs)).plans


def test_one_is_repeated_and_then_only_noted():
    assert planned(record_of(CRASH), 9) == (GOOD.plan,)
    assert planned(record_of(CRASH, GOOD), 9) == ()
    answer = diagnose(record_of(CRASH, GOOD), default_settings())
    assert (answer.verdict, [finding.id for finding in answer.findings]) == ("healthy", ["agent-lost-at-start"])


def test_one_that_may_have_let_the_app_go_counts_as_a_run():
    late = replace(CRASH, log=LogFacts(state="ConfiguredLaunched"))
    assert planned(record_of(CRASH), 1) == (GOOD.plan,)
    assert planned(record_of(late), 1) == ()


def test_four_in_a_row_are_the_fault():
    record = record_of(*[CRASH] * 4)
    assert planned(record, 9)[0].purpose is Purpose.ALL_OFF
    answer = diagnose(record, default_settings())
    assert (answer.verdict, answer.fix.command) == ("failure", "nsys profile -s none --cpuctxsw=none python main.py")


def test_a_cure_outlives_one_unrelated_failure_but_not_its_own_fault():
    hang, bare, cured = RECORD.trials
    mishap = replace(cured, exit_code=None, stall=Stall("idle", Phase.REPORT, 11.0, 10.0, False))
    record = record_of(hang, bare, mishap)
    while plans := planned(record, 20):
        record = record_of(*record.trials, replace(cured, plan=plans[0]))
    answer = diagnose(record, default_settings())
    assert (answer.fix.verified, "one other run failed" in answer.fix.note) == (True, True)
    assert [finding.id for finding in answer.findings] == ["on-exit-never-fires"]
    relapse = replace(hang, plan=cured.plan)
    assert diagnose(record_of(hang, bare, relapse, *[cured] * 5), default_settings()).fix is None


def test_a_missing_sys_is_blamed_only_when_every_start_fails():
    def blames_sys(*trials):
        record = replace(record_of(*trials), host=replace(RECORD.host, lacks_sys=True))
        return "agent-needs-sys" in [finding.id for finding in diagnose(record, default_settings()).findings]

    assert (blames_sys(CRASH), blames_sys(CRASH, GOOD), blames_sys(*[CRASH] * 4)) == (False, False, True)
