"""For --progress: a copy of what a job prints, made by `tee`, so that the job needs nothing of nsysdoc to go on."""

import contextlib
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from nsysdoc.errors import HostError

COPY = "printed"


@contextlib.contextmanager
def copying_streams(folder: Path | None) -> Iterator[dict[int, int]]:
    """The job's stdout and stderr, for as long as it takes to start it."""
    if folder is None:
        raise HostError("--progress needs a folder that can be written to", "Set TMPDIR to one.")
    streams = {}
    try:
        for number in (1, 2):
            read, streams[number] = os.pipe()
            with open(read, "rb") as source:
                subprocess.Popen(["tee", "-a", folder / COPY], stdin=source, stdout=number, start_new_session=True)
        yield streams
    finally:
        for descriptor in streams.values():
            os.close(descriptor)
