"""The Flight Recorder dumps that a job has written on this machine."""

import contextlib
import glob
import os
from collections.abc import Iterator, Mapping

from nsysdoc.collectives.dumps import MAX_BYTES, Dump, rank_in_name, read_dump

_VARIABLES = ("TORCH_FR_DUMP_TEMP_FILE", "TORCH_NCCL_DEBUG_INFO_TEMP_FILE")


def dumps_since(began: float, environment: Mapping[str, str]) -> Iterator[Dump]:
    cache = environment.get("XDG_CACHE_HOME") or f"{environment.get('HOME', '')}/.cache"
    usual = (f"{cache}/torch/comm_lib_trace_rank_", f"{cache}/torch/nccl_trace_rank_", "/tmp/nccl_trace_rank_")
    for prefix in [environment[name] for name in _VARIABLES if environment.get(name)][:1] or usual:
        for path in glob.glob(f"{glob.escape(prefix)}[0-9]*"):
            with contextlib.suppress(OSError, ValueError):
                facts, rank = os.stat(path), rank_in_name(path)
                if (
                    facts.st_mtime >= began
                    and facts.st_uid == os.getuid()
                    and rank is not None
                    and os.path.isfile(path)
                ):
                    with open(path, "rb") as file:
                        yield read_dump(file.read(MAX_BYTES + 1), rank)
