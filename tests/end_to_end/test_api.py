"""The Python API, as a notebook or a support script calls it."""

import json
import signal
import subprocess
import sys
import typing

import pytest
from lab import DATA, explain, wait_until
from traces import command, path_of

import nsysdoc

CALLER = """
import json, os, signal, subprocess, sys, threading, nsysdoc
def state():
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGCHLD)
    return [signal.getsignal(n) for n in numbers], dict(os.environ), sorted(os.listdir("/proc/self/fd"))
def work():
    results.append(nsysdoc.diagnose(["nsys", "profile", "-y", "9", "python", "main.py"], progress=lines.append))
    results.append(nsysdoc.check())
signal.signal(signal.SIGTERM, print)
child = subprocess.Popen(["sh", "-c", "exit 7"])
os.environ["SET_BY_THE_CALLER"] = "1"
before, results, lines = state(), [], []
{call}
assert (state(), child.wait(), input()) == (before, 7, "unread")
json.dump([lines, *(result.to_dict() for result in results)], open("../results", "w"))
"""


@pytest.mark.parametrize("call", ["work()", "thread = threading.Thread(target=work); thread.start(); thread.join()"])
def test_it_prints_nothing_and_leaves_the_caller_as_it_was(lab, call):
    lab.app("import os, sys; assert os.environ['SET_BY_THE_CALLER'] and not sys.stdin.read()")
    ran = lab.run([sys.executable, "-c", CALLER.format(call=call)], "unread\n")
    assert (ran.code, ran.out, ran.err) == (0, "", "")
    lines, diagnosis, check = json.loads((lab.root / "results").read_text())
    assert (diagnosis["verdict"], diagnosis["fix"]["verified"], diagnosis["bundle_safe"]) == ("no-report", True, True)
    assert (lab.cwd / diagnosis["bundle"]).exists() and "1. your command" in lines[1]
    assert (check["verdict"], check["bundle"], check["checks"][0]["name"]) == ("healthy", None, "nsys")
    assert not lab.strays()


def test_ctrl_c_ends_the_trial_and_reaches_the_caller(lab):
    lab.app("import time; open('../started', 'w'); time.sleep(300)")
    caller = (
        "import nsysdoc\ntry: nsysdoc.diagnose(['python', 'main.py'], bundle=None)\nexcept KeyboardInterrupt: exit(5)"
    )
    process = lab.start([sys.executable, "-c", caller])
    wait_until((lab.root / "started").exists)
    process.send_signal(signal.SIGINT)
    assert (lab.finish(process).code, lab.strays(), lab.bundles()) == (5, [], [])


def test_results_are_what_json_prints():
    bundle, trace = DATA / "bundle-format-1.tar.gz", path_of("queue-full")
    explained, analysed = nsysdoc.explain(bundle), nsysdoc.analyze([str(trace)])
    assert (explained.verdict, explained.fix.verified) == ("hang", True)
    assert analysed.traces[0].devices[0].launch_queue.full
    assert explained.to_dict() == explain("--json", bundle).json
    assert analysed.to_dict() == command("--json", trace).json


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: nsysdoc.diagnose("python main.py"), nsysdoc.UsageError, "list of words"),
        (lambda: nsysdoc.diagnose([]), nsysdoc.UsageError, "list of words"),
        (lambda: nsysdoc.diagnose(["true"], timeout=-1), nsysdoc.UsageError, "timeout must be"),
        (lambda: nsysdoc.diagnose(["true"], ready="("), nsysdoc.UsageError, "regular expression"),
        (lambda: nsysdoc.diagnose(["true"], config="/absent.yaml"), nsysdoc.ConfigError, "absent.yaml"),
        (lambda: nsysdoc.check(nsys="/absent/nsys"), nsysdoc.NsysNotFoundError, "/absent/nsys"),
        (lambda: nsysdoc.explain(), nsysdoc.UsageError, "no file"),
        (lambda: nsysdoc.explain("/absent"), nsysdoc.BundleError, "does not exist"),
        (lambda: nsysdoc.analyze(path_of("queue-full"), "/absent"), nsysdoc.TraceError, "cannot read /absent"),
    ],
)
def test_errors_are_of_the_documented_kinds(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_importing_it_loads_nothing_else_and_all_public_names_are_there():
    script = "import sys; had = set(sys.modules); import nsysdoc; print(*sorted(set(sys.modules) - had))"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert loaded.split() == ["nsysdoc", "nsysdoc.errors", "nsysdoc.version"]
    assert all(getattr(nsysdoc, name).__name__ == name for name in nsysdoc.__all__)
    assert typing.get_type_hints(nsysdoc.diagnose)["return"] is nsysdoc.Diagnosis
