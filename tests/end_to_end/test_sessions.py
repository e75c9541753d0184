"""`nsys launch`, `start` and `stop`."""

import pytest
from lab import ids, wait_until

pytestmark = pytest.mark.recorded
TICKS = """import nvtx, time
for step in range({}):
    with nvtx.range('step'): print('APP_RAN', flush=True); time.sleep(0.1)
    open('../started', 'w').close()"""
QUICK = ["-s", "none", "--cpuctxsw=none"]


def launched(lab, *flags):
    lab.nvtx()
    lab.app(TICKS.format(6000))
    return lab.start_until(["nsys", "launch", "-t", "nvtx", *flags, "python", "main.py"], lab.has_started)


def agents(lab):
    return {
        p.cmdline()[p.cmdline().index("--session-name") + 1]: p.pid
        for p in lab.strays()
        if "--start-agent" in p.cmdline()
    }


def start(lab, *flags):
    """With no pipe, which the agent of a new session would hold open."""
    assert lab.start(["nsys", "start", *QUICK, *flags], stdout=-3, stderr=-3).wait(60) == 0


@pytest.mark.parametrize("name", ["s", ""], ids=["named", "default"])
def test_attach_follows_a_session_through_its_states(lab, name):
    process = launched(lab, *[f"--session-new={name}"] * bool(name))
    waiting = lab.attach(process.pid)
    assert (waiting["verdict"], ids(waiting)) == ("healthy", ["awaits-start"])
    assert "not collecting" in lab.nsysdoc("attach", "--salvage", process.pid).out
    start(lab, "-o", "r", *[f"--session={name}"] * bool(name))
    collecting = lab.attach(*agents(lab).values())
    assert (collecting["verdict"], collecting["pid"], ids(collecting)) == ("healthy", process.pid, [])
    assert lab.nsysdoc("attach", "--salvage", process.pid).code == 0
    assert ("step" in lab.ranges("r.nsys-rep"), process.poll()) == (True, None)


def test_a_mistyped_name_makes_an_empty_session_and_no_stray(lab):
    process = launched(lab, "--session-new=train")
    start(lab, "--session=trian")
    answer = lab.attach(agents(lab)["trian"])
    assert (ids(answer), "`train` (Launched)" in str(answer["findings"])) == (["empty-session"], True)
    assert "`trian` was started" in str(lab.attach(process.pid)["findings"])


def test_the_collection_of_a_killed_launch_is_saved_by_the_programs_pid(lab):
    process = launched(lab, "--session-new=s")
    start(lab, "--session=s", "-o", "r")
    process.kill()
    process.wait()
    app = next(stray for stray in lab.strays() if stray.cmdline()[1:] == ["main.py"])
    assert ids(lab.nsysdoc("attach", "--json", "--salvage", app.pid).json) == ["stray-agent"]
    wait_until(lab.reports)


@pytest.mark.parametrize("steps", [30, 0])
def test_diagnose_starts_and_stops_a_launch_itself(lab, steps):
    lab.nvtx()
    lab.app(TICKS.format(steps))
    answer = lab.diagnose("nsys", "launch", "-t", "nvtx", "--session-new=s", "python", "main.py")
    assert (answer["verdict"], answer["app_runs"], lab.reports()) == ("healthy", 1, [])
    assert not steps or answer["trials"][0]["result"] == "report written"


def test_the_on_exit_hang_under_launch(lab):
    lab.nvml("BLOCK")
    answer = lab.diagnose("nsys", "launch", "python", "main.py")
    assert (ids(answer)[0], answer["fix"]["verified"]) == ("on-exit-never-fires", True)
    assert "APP_RAN" in lab.run(["bash", "-c", answer["fix"]["command"] + '; rm -r "$nsys_dir"']).out


def test_a_launched_program_that_sticks_when_traced(lab):
    lab.app("import os, threading\nif 'NVTX_INJECTION64_PATH' in os.environ: threading.Event().wait()")
    answer = lab.diagnose("nsys", "launch", "-t", "cuda,nvtx", "python", "main.py")
    assert (answer["verdict"], answer["fix"]["command"]) == ("hang", "nsys launch -t cuda python main.py")
