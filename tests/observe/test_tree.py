"""Processes that are first seen in the middle of starting."""

import subprocess

from nsysdoc.host import proc
from nsysdoc.model.terms import Phase
from nsysdoc.observe.tree import Tree


def test_arguments_that_were_missing_during_an_exec_are_read_again(monkeypatch):
    with subprocess.Popen(["cat", "-"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as child:
        child.stdin.write(b"up\n")
        child.stdout.readline()
        tree = Tree([child.pid])
        with monkeypatch.context() as during_exec:
            during_exec.setattr(proc, "argv", lambda pid: ())
            assert tree.processes(Phase.APP_RUN)[child.pid].argv == ()
        assert tree.processes(Phase.APP_RUN)[child.pid].argv == ("cat", "-")


def test_a_fork_that_becomes_a_program_of_the_same_name_gets_its_own_arguments():
    becomes = "echo up; read line; exec sh -c 'echo up; read line'"
    line = f"exec 3<&0; ({becomes}) <&3 & echo $! >&2; wait"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(["sh", "-c", line], bufsize=0, **pipes) as shell:
        fork, tree = int(shell.stderr.readline()), Tree([shell.pid])
        shell.stdout.readline()
        assert tree.processes(Phase.APP_RUN)[fork].argv[2] == line
        shell.stdin.write(b"go\n")
        shell.stdout.readline()
        assert tree.processes(Phase.APP_RUN)[fork].argv[2] == "echo up; read line"


def test_a_parent_comes_before_a_child_of_the_same_tick_that_has_a_lower_id(monkeypatch):
    parents = {300: 32767, 32766: 1, 32767: 32766}
    monkeypatch.setattr(proc, "pids", lambda: set(parents))
    monkeypatch.setattr(proc, "argv", lambda pid: ("sh",))
    monkeypatch.setattr(proc, "stat", lambda pid: proc.Stat("sh", "S", parents[pid], 0.0, 1, 5.0, 0, None, False))
    assert list(Tree([32766]).processes(Phase.APP_RUN)) == [32766, 32767, 300]
