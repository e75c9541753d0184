"""nsysdoc's command line in a fork of the test's process, which saves the third of a second that its imports take.

It is for the commands that only read files. Those that start or watch a job are run as users run them.
"""

import contextlib
import gc
import io
import multiprocessing
import os
import sys
import tempfile

import nsysdoc.api
import nsysdoc.cli.present
import nsysdoc.commands.analyze
import nsysdoc.commands.explain  # noqa: F401
from nsysdoc.__main__ import main
from nsysdoc.cli.app import app
from nsysdoc.faults.core.catalog import families

# These two import more, which each fork would otherwise do anew.
with contextlib.redirect_stdout(io.StringIO()):
    app(["explain", "--help"], standalone_mode=False)
families()


def _as_command(words, files):
    for number, (name, file) in enumerate(zip(("stdin", "stdout", "stderr"), files, strict=True)):
        os.dup2(file.fileno(), number)
        setattr(sys, name, open(number, "w" if number else "r", closefd=False))  # noqa: SIM115
    sys.argv = ["nsysdoc", *map(str, words)]
    gc.freeze()
    main()


def run(*words, stdin=""):
    """Returns the exit code, stdout and stderr."""
    with (
        tempfile.TemporaryFile("w+") as given,
        tempfile.TemporaryFile("w+") as out,
        tempfile.TemporaryFile("w+") as err,
    ):
        given.write(stdin)
        given.seek(0)
        process = multiprocessing.get_context("fork").Process(target=_as_command, args=(words, (given, out, err)))
        process.start()
        process.join(120)
        process.kill()
        out.seek(0)
        err.seek(0)
        printed, said = out.read(), err.read()
    assert "Traceback" not in said, said
    return process.exitcode, printed, said
