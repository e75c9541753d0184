"""A job kills nsys's CLI and the program together, as Ray does, and the agent begins the report by itself."""

from lab import NSYSDOC, PROFILE, wait_until

APP = """import nvtx, os, time
with nvtx.range('step'): time.sleep(1)
open('../pid', 'w').write(str(os.getpid())); open('../started', 'w').close(); time.sleep(600)"""
LINE = [*PROFILE, "-o", "r", "python", "main.py"]
WRITING = 25  # seconds before the import: long enough for a silent nsys to look stuck


def kill_cli_and_program(lab, argv):
    """The CLI is held still, so its log ends in mid-collection although the agent is writing when it dies."""
    lab.nvtx()
    lab.app(APP)
    lab.with_importer(f"""exec sh -c 'case $* in *qdstrm*) sleep {WRITING};; esac; exec "$0" "$@"' "$REAL" "$@" """)
    (lab.cwd / "run.sh").write_text(f"nsys {' '.join(LINE)}; exit 0\n")
    process = lab.start_until([*NSYSDOC, *argv], lab.has_started)
    ours = {stray.pid: stray for stray in lab.strays()}
    app = ours[int((lab.root / "pid").read_text())]
    cli = next(parent for parent in app.parents() if parent.cmdline()[1:2] == ["profile"] and parent.name() == "nsys")
    cli.suspend()
    app.kill()
    wait_until(lambda: "Generation" in lab.run(["nsys", "sessions", "list"]).out)
    cli.kill()
    code = process.wait(120)
    return code, lab.printed()


def test_watch_lets_the_agent_finish(lab):
    code, printed = kill_cli_and_program(lab, ["watch", "--", "bash", "run.sh"])
    assert (code, lab.reports(), lab.bundles()) == (0, ["r.nsys-rep"], []), printed
    assert lab.ranges("r.nsys-rep") == ["step"]


def test_diagnose_lets_the_agent_finish(lab):
    code, printed = kill_cli_and_program(lab, ["diagnose", "--max-runs", "1", "--", "bash", "run.sh"])
    assert (code, lab.reports()) == (0, ["r.nsys-rep"]), printed


def test_profile_stays_until_the_agent_has_finished(lab):
    code, printed = kill_cli_and_program(lab, LINE)
    assert (code, lab.reports()) == (-9, ["r.nsys-rep"]), printed
    assert "nsys itself died of SIGKILL" in printed


def test_watch_saves_a_killed_nsys_that_keeps_no_log(lab):
    lab.nvtx()
    lab.app(APP)
    kill = "until [ -e ../started ]; do sleep 0.1; done; sleep 1; kill -9 $! $(cat ../pid)"
    (lab.cwd / "run.sh").write_text(f"unset NVLOG_CONFIG_FILE; nsys {' '.join(LINE)} &\n{kill}\n")
    ran = lab.nsysdoc("watch", "--", "bash", "run.sh")
    assert (ran.code, lab.reports(), "r.nsys-rep" in ran.err) == (0, ["r.nsys-rep"], True), ran.err
    assert lab.ranges("r.nsys-rep") == ["step"]
