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
