"""Jobs that are stuck, and healthy ones that look so: real processes, with a library thread that has a timer."""

import json
import os
import shutil
import subprocess
import sys
import time
from textwrap import dedent

import psutil
import pytest
from lab import JOBS, NSYSDOC, PROFILE, TRACED, ids, members, wait_until

pytestmark = pytest.mark.recorded
LIGHT = ("nsys", *PROFILE, "-t", "cuda,osrt")
HEAD = TRACED + "import multiprocessing, queue, socket, time, peers\n"
HEARTBEAT = """
    def beat():
        while True:
            print("alive at", time.time(), flush=True)
            time.sleep(0.3)
    threading.Thread(target=beat, daemon=True).start()
"""
DEADLOCK = """
    lock = threading.Lock()
    def load():
        with lock:
            peers.begun()
            lock.acquire()
"""
SERVER = """
    import http.server as h
    server = h.ThreadingHTTPServer(("127.0.0.1", 0), h.BaseHTTPRequestHandler)
"""
SKIPS = """
    def save():
        peers.begun()
        peers.barrier()
    def train():
        if peers.rank == 1:
            save()
        peers.all_reduce()
    train()
"""
RANK_1 = """
    def first():
        peers.begun()
        {}
    if peers.rank == 1:
        first()
    peers.barrier()
"""
# Of many lines, so that it is not found on the same one at every look by chance, and so taken for one long call.
COMPUTES = "while True:" + "\n            sum(range(99999))" * 12
TRICKLE = """
    import subprocess, sys
    listener = socket.create_server(("127.0.0.1", 0))
    send = f"while printf x; do sleep 0.2; done >/dev/tcp/127.0.0.1/{listener.getsockname()[1]}"
    subprocess.run(["setsid", "-f", "bash", "-c", send])
    link = listener.accept()[0]; listener.close(); link.settimeout(60); peers.begun()
    link.makefile("rb").read()
"""
CIRCLE = """
    index, store = threading.Lock(), threading.Lock()
    def evict():
        with store:
            time.sleep(0.2)
            with index: pass
    def insert():
        with index:
            time.sleep(0.2)
            with store: pass
    for work in (evict, insert): threading.Thread(target=work).start()
    time.sleep(0.4); peers.begun()
"""
SILENT_PEER = """
    import subprocess
    listener = socket.create_server(("127.0.0.1", 0)); address = listener.getsockname()
    subprocess.run(["setsid", "-f", "sleep", "60"], pass_fds=[listener.fileno()]); listener.close()
    def ask():
        link = socket.create_connection(address); peers.begun(); link.recv(1)
"""
# The source, the number of ranks, and the ranks, function and wait of each group in order.
STUCK = {
    "deadlock-with-heartbeat": (HEARTBEAT + DEADLOCK + "    load()", 0, [([], "load", "lock")]),
    "event-never-set": ("    peers.begun(); threading.Event().wait()", 0, [([], "<module>", "event")]),
    "own-file-lock": (
        "    import fcntl; held = open('lock', 'w'); fcntl.flock(held, fcntl.LOCK_EX); peers.begun()\n"
        "    fcntl.flock(open('lock'), fcntl.LOCK_EX)",
        0,
        [([], "<module>", "file lock")],
    ),
    "starved-rank-beside-metrics": (
        HEARTBEAT + RANK_1.format("queue.Queue().get()"),
        2,
        [([1], "first", "queue"), ([0], "<module>", "barrier")],
    ),
    "side-threads-in-a-circle": (
        CIRCLE + f"    if __name__ == '__main__':\n        {COMPUTES}",
        0,
        [([], "evict", "lock"), ([], "insert", "lock")],
    ),
    "joined-thread": (
        DEADLOCK + "    thread = threading.Thread(target=load); thread.start(); thread.join()",
        0,
        [([], "load", "lock"), ([], "<module>", "join")],
    ),
    "pool-worker": (
        DEADLOCK + "    with multiprocessing.Pool(3) as pool: pool.apply(load)",
        0,
        [([], "load", "lock"), ([], "<module>", "queue")],
    ),
    "server-loader": (
        DEADLOCK + SERVER + "    threading.Thread(target=load).start(); server.serve_forever()",
        0,
        [([], "load", "lock")],
    ),
    "odd-rank": (SKIPS, 3, [([1], "save", "barrier"), ([0, 2], "train", "all_reduce")]),
    "exited-rank": (RANK_1.format("os._exit(0)"), 3, [([1], "", "exited"), ([0, 2], "<module>", "barrier")]),
    "rank-on-a-queue": (
        RANK_1.format("queue.Queue().get()"),
        2,
        [([1], "first", "queue"), ([0], "<module>", "barrier")],
    ),
    "unread-pipe": (
        "    import subprocess, sys; child = 'def talk(): print(10**6 * \"x\")\\ntalk()'\n"
        "    open('child.py', 'w').write(child); peers.begun()\n"
        "    subprocess.Popen([sys.executable, 'child.py'], stdout=subprocess.PIPE).wait()",
        0,
        [([], "talk", "pipe"), ([], "<module>", "child process")],
    ),
    "deadlock-beside-a-watchdog": (
        DEADLOCK + "    threading.Thread(target=lambda: threading.Event().wait(900)).start(); load()",
        0,
        [([], "load", "lock")],
    ),
    "odd-rank-beside-a-sleeper": (
        "    threading.Thread(target=lambda: time.sleep(900)).start()" + SKIPS,
        3,
        [([1], "save", "barrier"), ([0, 2], "train", "all_reduce")],
    ),
    "native-spin": ("    peers.begun(); peers.native.spin_until_set(b'')", 0, [([], "<module>", "spin_until_set")]),
}
HEALTHY = {
    "computation": (f"    if __name__ == '__main__':\n        peers.begun()\n        {COMPUTES}", 0),
    "slow-rank": (RANK_1.format(COMPUTES), 2),
    "slow-download": (TRICKLE, 0),
    "producer": (
        "    items = queue.Queue()\n    def produce():\n"
        "        while True:\n            time.sleep(0.2); items.put(1)\n"
        "    threading.Thread(target=produce).start(); peers.begun()\n    for _ in iter(items.get, None): pass",
        0,
    ),
    "printing-loop": ("    peers.begun()\n    while True: print('item', flush=True); time.sleep(0.2)", 0),
    "server-in-a-thread": (
        SERVER
        + "    thread = threading.Thread(target=server.serve_forever); thread.start(); peers.begun(); thread.join()",
        0,
    ),
    "idle-server": (
        HEARTBEAT + SERVER + "    import concurrent.futures as f; pool = f.ThreadPoolExecutor(); pool.submit(int)\n"
        "    threading.Thread(target=lambda: queue.SimpleQueue().get()).start(); peers.begun(); server.serve_forever()",
        0,
    ),
    "asyncio-server": (
        "    import asyncio\n    async def main():\n"
        "        await asyncio.start_server(print, '127.0.0.1'); peers.begun()\n"
        "        while True: await asyncio.sleep(0.1)\n    asyncio.run(main())",
        0,
    ),
}
UNCLEAR = {
    "output-that-nobody-reads-yet": (
        "    import subprocess; pager = subprocess.Popen(['sleep', '600'], stdin=subprocess.PIPE)\n"
        "    peers.begun(); pager.stdin.write(bytes(10**6))",
        0,
    ),
    "file-lock": (
        "    import fcntl, subprocess; subprocess.run(['setsid', '-f', 'flock', 'lock', 'sleep', '60'])\n"
        "    time.sleep(0.5); peers.begun(); fcntl.flock(open('lock'), fcntl.LOCK_EX)",
        0,
    ),
    "event-beside-a-sleeper": (HEARTBEAT + "    peers.begun(); threading.Event().wait()", 0),
    "queue-beside-a-metrics-port": (
        SERVER + "    threading.Thread(target=server.serve_forever).start(); peers.begun(); queue.Queue().get()",
        0,
    ),
    "slow-upload": (SILENT_PEER + "    import concurrent.futures as f; f.ThreadPoolExecutor().submit(ask).result()", 0),
    "event-loop-asleep": ("    import asyncio; peers.begun(); asyncio.run(asyncio.sleep(600))", 0),
    "long-call": ("    import hashlib; peers.begun(); hashlib.pbkdf2_hmac('sha256', b'', b'', 10**9)", 0),
    "sleeping-rank": (RANK_1.format("time.sleep(600)"), 2),
    "timer-will-come": (
        "    done = threading.Event(); threading.Timer(600, done.set).start(); peers.begun(); done.wait()",
        0,
    ),
    "lock-of-a-sleeper": (
        DEADLOCK + "    lock.acquire(); threading.Thread(target=load).start(); peers.begun(); time.sleep(600)",
        0,
    ),
}


def job(lab, source, ranks=0, python="python"):
    packages = lab.root / "site-packages"
    lab.build(JOBS / "peers.c", "site-packages/libpeers.so")
    shutil.copy(JOBS / "peers.py", packages)
    lab.env["PYTHONPATH"] = str(packages)
    lab.app(HEAD + dedent(source))
    return [python, "-m", "peers", str(ranks), "main.py"] if ranks else [python, "main.py"]


def running(lab, argv):
    process = lab.start_until(argv, lab.has_started)
    time.sleep(0.5)
    return process


def groups(answer):
    return [(group["ranks"], group["function"], group["waits_in"]) for group in answer["stuck"]]


def shortened(lab, limits):
    (lab.root / "short.yaml").write_text(f"limits: {{{limits}}}")
    return ["--config", lab.root / "short.yaml"]


@pytest.mark.parametrize("name", STUCK)
def test_stuck(lab, name):
    source, ranks, expected = STUCK[name]
    process = running(lab, job(lab, source, ranks))
    answer = lab.attach(process.pid)
    assert (answer["verdict"], answer["phase"], groups(answer), process.poll()) == ("hang", "app-run", expected, None)


@pytest.mark.parametrize("name", HEALTHY)
def test_not_stuck(lab, name):
    answer = lab.attach(running(lab, job(lab, *HEALTHY[name])).pid)
    assert (answer["verdict"], answer["stuck"]) == ("healthy", [])
    assert {lead["file"] for lead in answer["threads"]} == {"main.py"}
    assert b"(main.py:" in members(lab.cwd / answer["bundle"])["trials/01/stacks.txt"]


@pytest.mark.parametrize("name", UNCLEAR)
def test_cannot_be_told(lab, name):
    answer = lab.attach(running(lab, job(lab, *UNCLEAR[name])).pid)
    assert (answer["verdict"], "main.py" in [one["file"] for one in answer["stuck"]]) == ("inconclusive", True)


def test_attach_by_one_rank_sees_the_whole_job_and_each_nsys(lab):
    argv = job(lab, SKIPS, 3)
    (lab.cwd / "wrap.py").write_text(
        f"import os; os.execvp('nsys', [*{LIGHT}, '-o', 'r%q{{RANK}}', 'python', 'main.py'])"
    )
    running(lab, [*argv[:-1], "wrap.py"])

    def ranks():
        return [process for process in lab.strays() if process.cmdline()[1:] == ["main.py"]]

    wait_until(lambda: len(ranks()) == 3)
    time.sleep(1)
    ran = lab.nsysdoc("attach", "--salvage", ranks()[0].pid)
    assert "your job hangs: rank 1 is in another collective than ranks 0, 2" in ran.out
    assert ran.out.splitlines()[2].split()[:6] == ["rank", "1", "main.py:8", "in", "save", "peers.barrier()"]
    assert sorted(path.name for path in lab.cwd.glob("*.nsys-rep")) == ["r0.nsys-rep", "r1.nsys-rep", "r2.nsys-rep"]


def test_the_same_place_without_nsys_is_the_jobs_own_fault(lab):
    answer = lab.diagnose(*LIGHT, *job(lab, SKIPS + "    password = 'never shown'", 3))
    assert (answer["verdict"], answer["app_runs"], groups(answer)) == ("app-problem", 2, STUCK["odd-rank"][2])
    files = members(lab.cwd / answer["bundle"])
    assert all(
        text in files["post.md"].decode() for text in ("ranks 0, 2 wait in all_reduce", "save (main.py:8)", "Python 3.")
    )
    assert b"ranks 0, 2" in files["report.html"]
    assert "forum" not in json.dumps(answer)


def test_another_place_without_nsys_is_not_the_same_fault(lab):
    source = DEADLOCK + "    if profiled: load()\n    with lock: lock.acquire()"
    answer = lab.diagnose(*LIGHT, *job(lab, source), options=["--max-runs", "2"])
    assert (answer["verdict"], groups(answer)) == ("hang", [([], "load", "lock")])


def test_a_job_that_sticks_only_when_traced_is_bisected(lab):
    answer = lab.diagnose(*LIGHT, *job(lab, HEARTBEAT + DEADLOCK + "    if osrt: load()\n    print('APP_RAN')"))
    assert (answer["verdict"], answer["culprits"], groups(answer)) == ("hang", ["-t osrt"], [([], "load", "lock")])
    assert answer["app_runs"] <= 8
    lab.assert_cured(answer)


def test_a_poll_that_is_never_answered(lab):
    """Only the user knows that what it prints is no progress."""
    source = "    while not os.path.exists('go'):\n        print('waiting', time.time()); time.sleep(0.5)"
    answer = lab.diagnose(*LIGHT, *job(lab, source), options=[*shortened(lab, "quiet: 4"), "--progress", "^step"])
    assert (answer["verdict"], answer["threads"][0]["file"]) == ("app-problem", "main.py")


@pytest.mark.parametrize("guard", [["watch"], LIGHT[1:]], ids=["watch", "profile"])
def test_progress_is_what_the_user_says(lab, guard):
    source = """
    for step in range(12):
        print("step", step); time.sleep(0.5)
    while True:
        print("retrying"); time.sleep(0.2)
    """
    dashes = ["--"] * (guard == ["watch"])
    ran = lab.nsysdoc(*guard, "--timeout", "4", "--progress", r"^step \d+$", *dashes, *job(lab, source))
    assert (ran.code, "step 11" in ran.out, "has printed no progress" in ran.err, lab.strays()) == (124, True, True, [])


def test_a_pattern_that_is_none_is_refused(lab):
    ran = lab.nsysdoc("watch", "--progress", "(", "--", "touch", "ran")
    assert (ran.code, "--progress" in ran.err, (lab.cwd / "ran").exists()) == (2, True, False)


def test_attach_says_what_is_waited_for_and_looks_for_as_long_as_it_is_asked(lab):
    answer = lab.attach(running(lab, job(lab, SILENT_PEER + "    ask()")).pid, "--observe", "9")
    assert answer["stuck"][0]["waits_for"].startswith("an answer from 127.0.0.1:")
    assert (answer["verdict"], answer["trials"][0]["seconds"] >= 9) == ("inconclusive", True)


def test_tasks_that_wait_for_each_other_are_a_hang(lab):
    source = (
        "    import asyncio\n    async def main(): peers.begun(); await asyncio.Event().wait()\n    asyncio.run(main())"
    )
    answer = lab.diagnose(*LIGHT, *job(lab, source))
    assert (answer["verdict"], groups(answer)) == (
        "app-problem",
        [([], "main", "event"), ([], "<module>", "event loop")],
    )
    assert ids(answer)[0] == "tasks-all-wait"


def test_one_long_call_with_and_without_nsys(lab):
    answer = lab.diagnose(*LIGHT, *job(lab, *UNCLEAR["long-call"]), options=shortened(lab, "busy: 10"))
    assert (answer["verdict"], ids(answer), answer["app_runs"]) == ("inconclusive", ["app-rests-alone"], 2)


def test_stacks_come_where_ptrace_is_refused(lab):
    lab.prefix = [lab.build("confined.c", "confine", "-DREFUSE=SYS_ptrace", "-DALSO=SYS_process_vm_readv")]
    if os.getuid() == 0:
        lab.prefix = ["setpriv", "--bounding-set=-all", "--inh-caps=-all", *lab.prefix]
    answer = lab.diagnose(*LIGHT, *job(lab, DEADLOCK + "    load()"))
    assert (answer["verdict"], groups(answer)) == ("app-problem", [([], "load", "lock")])


def test_where_stacks_cannot_be_read_the_setting_is_named(lab):
    undumpable = "    peers.ctypes.CDLL(None).prctl(4, 0); assert os.environ['PYTHONPATH'].endswith('site-packages')\n"
    lab.prefix = ["setpriv", "--bounding-set=-sys_ptrace"] * (os.getuid() == 0)
    answer = lab.diagnose(*LIGHT, *job(lab, undumpable + DEADLOCK + "    load()"), options=shortened(lab, "quiet: 4"))
    assert (answer["verdict"], "--cap-add=SYS_PTRACE" in answer["stuck_context"]["Stacks"]) == ("inconclusive", True)


def test_the_connection_that_nsys_leaves_a_program_is_not_taken_for_its_own(lab):
    """With no stacks, a wait in native code beside a timer would look like a hang only under nsys."""
    timer = "    threading.Thread(target=lambda: [time.sleep(0.3) for _ in range(999)], daemon=True).start()\n"
    argv = job(lab, timer + DEADLOCK + "    load()")
    (lab.root / "site-packages/sitecustomize.py").write_text(
        "import sys\nif 'diagnose' in sys.orig_argv:\n"
        "    import nsysdoc.host.stack_tools as tools; tools._py_spy = lambda: None"
    )
    answer = lab.diagnose(*LIGHT, *argv, options=shortened(lab, "quiet: 4"))
    assert (answer["verdict"], answer["app_runs"], "py-spy" in answer["stuck_context"]["Stacks"]) == (
        "inconclusive",
        2,
        True,
    )


def test_the_helper_for_yama_leaves_the_users_sitecustomize_in_place(tmp_path):
    from nsysdoc.run.staging import with_open_stacks

    (tmp_path / "sitecustomize.py").write_text("MINE = 1")
    show = "import sitecustomize, sys; print(sitecustomize.MINE, sum('open_stacks' in folder for folder in sys.path))"
    env = with_open_stacks({"PYTHONPATH": str(tmp_path)}, tmp_path)
    assert subprocess.check_output([sys.executable, "-c", show], env=env, stderr=subprocess.STDOUT) == b"1 0\n"


def test_profile_warns_once_with_the_place_and_timeout_ends_the_job(lab):
    ran = lab.nsysdoc(*LIGHT[1:], "--timeout", "18", *job(lab, SKIPS, 2))
    assert (
        ran.code,
        ran.err.count("nsysdoc: no progress"),
        "rank 1 waits in barrier at main.py:8 in save" in ran.err,
    ) == (
        124,
        1,
        True,
    )
    assert ((lab.cwd / "report1.nsys-rep").exists(), lab.strays()) == (True, [])


@pytest.mark.parametrize(
    "case",
    [HEALTHY["idle-server"], HEALTHY["slow-download"], UNCLEAR["long-call"], UNCLEAR["sleeping-rank"]],
    ids=["server", "download", "call", "sleeper"],
)
def test_timeout_spares_what_may_be_working(lab, case):
    process = running(lab, [*NSYSDOC, *LIGHT[1:], "--timeout", "2", *job(lab, *case)])
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(9)
    assert ("nsysdoc" not in (lab.root / "printed").read_text(), psutil.pid_exists(process.pid)) == (True, True)


def test_explain_joins_the_places_of_ranks_that_each_saw_only_itself(lab):
    argv = job(lab, SKIPS, 3)
    own = [*NSYSDOC, *LIGHT[1:], "--timeout", "5", "-o", "r%q{RANK}", "python", "main.py"]
    (lab.cwd / "wrap.py").write_text(f"import os; os.execv({own[0]!r}, {own})")
    running = lab.start_until([*argv[:-1], "wrap.py"], lambda _: len(lab.bundles()) == 3)
    time.sleep(3)
    assert running.poll() is None  # to each, the others may be at work
    bundles = sorted(lab.cwd.glob("*-rank?.tar.gz"), key=lambda path: path.name[-8])
    answer = lab.nsysdoc("explain", "--json", *bundles).json
    assert (answer["verdict"], groups(answer)) == ("hang", STUCK["odd-rank"][2])
    assert answer["summary"] == "your job hangs: rank 1 is in another collective than ranks 0, 2"
    assert lab.nsysdoc("explain", "--json", bundles[1]).json["summary"].startswith("rank 1 of 3: ")
