"""Whom `profile` passes a signal on to. nsys itself must not get one once the program has begun."""

import os
import signal
import subprocess
import time

import psutil
import pytest
from lab import NSYSDOC, PROFILE, need, wait_until

LINE = [*NSYSDOC, *PROFILE, "-o", "r", "python", "main.py"]
WAITS = """import os, time
open('../started', 'w').close()
while not os.path.exists('../go'): time.sleep(0.02)
"""
NOTES_SIGTERM = """import ctypes, os, signal, threading
def wait():
    open('../started', 'w').write(str(os.getpid()))
    signal.sigwait([signal.SIGTERM]); os._exit(3)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
threading.Thread(target=wait).start()
"""


def nsysdoc_processes(lab):
    """The one that the user started, and the one that watches."""
    found = [process for process in lab.strays() if process.cmdline()[:3] == NSYSDOC]
    return sorted(found, key=lambda process: process.parent() in found)


@pytest.mark.parametrize("next_pid", [400, 21000], ids=["ids that come round", "ids that rise"])
def test_a_late_first_look_finds_the_log_of_the_cli(lab, next_pid):
    own = [need("unshare"), "-pf", "--mount-proc", *(["--map-root-user"] if os.getuid() else [])]
    goes_on_from = "echo {} > /proc/sys/kernel/ns_last_pid".format
    if subprocess.run([*own, "sh", "-c", goes_on_from(20000)]).returncode:
        pytest.skip("process id namespaces are not allowed here")
    lab.prefix = [*own, "sh", "-c", f'{goes_on_from(20000)}; "$@"; exit $?', "-"]
    (lab.bin / "nsys").unlink()
    stops_watcher = "read -r _ _ _ watcher _ < /proc/$PPID/stat; kill -STOP $watcher"  # as busy cores might
    lab.script("nsys", f'[ "$1" = profile ] && {{ {stops_watcher}; {goes_on_from(next_pid)}; }}; exec {lab.nsys} "$@"')
    lab.app(WAITS)
    process = lab.start_until(LINE, lab.has_started)
    (front, watcher), writer = nsysdoc_processes(lab), lab.agent()
    watcher.resume()
    (lab.root / "go").touch()
    wait_until(lab.is_generating)
    writer.suspend()  # holds the report still
    front.terminate()
    wait_until(lambda: "nsysdoc:" in lab.printed() or process.poll() is not None, 20)
    assert "a signal now would delete it" in lab.printed()
    writer.resume()
    assert (process.wait(120), lab.reports()) == (0, ["r.nsys-rep"])


@pytest.mark.parametrize("main_thread", ["ctypes.CDLL(None).syscall({exit}, 0)", "pass"], ids=["has ended", "waits"])
def test_a_program_gets_the_signal_whatever_became_of_its_main_thread(lab, main_thread):
    lab.app(NOTES_SIGTERM + main_thread.format(exit={"x86_64": 60, "aarch64": 93}[os.uname().machine]))
    process = lab.start_until(LINE, lab.has_started)
    cli = next(one for one in lab.strays() if one.cmdline()[:2] == ["nsys", "profile"])
    program = psutil.Process(int(wait_until((lab.root / "started").read_text)))
    wait_until(lambda: program.status() == ("sleeping" if main_thread == "pass" else "zombie"))
    cli.suspend()  # so it passes nothing on
    process.terminate()
    wait_until(lambda: not os.path.exists(f"/proc/{program.pid}"), 20)
    cli.resume()
    assert (process.wait(120), lab.reports()) == (3, ["r.nsys-rep"])
    assert "still running" not in lab.printed()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_during_a_slow_start_is_not_met_with_silence(lab, number):
    lab.script("df", f'touch {lab.root}/started; sleep 7; exec /bin/df "$@"')
    process = lab.start_until(LINE, lab.has_started)
    time.sleep(4)
    process.send_signal(number)
    assert process.wait(120) == 128 + number
    assert f"{number.name} came before your program had begun, while nsys checks its flags" in lab.printed()
    assert not lab.reports()
