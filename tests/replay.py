"""The recordings in tests/recordings: bundles of real runs, less their logs and pages, with the answer to each."""

import gzip
import io
import json
import os
import pwd
import re
import sys
import tarfile
from functools import cache
from pathlib import Path

from lab import members

from nsysdoc.bundle.read import read

FOLDER = Path(__file__).parent / "recordings"
KEPT = re.compile(r"manifest\.json|record\.json|trials/\d+/recording\.jsonl")


def names():
    return sorted(path.name.removesuffix(".tar.gz") for path in FOLDER.glob("*.tar.gz"))


@cache
def record_of(name):
    return read(FOLDER / f"{name}.tar.gz").record


def expected(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


def gist(answer):
    """What is right, of an answer as --json prints it: the verdict, its cause and place, and if a fix is proven."""
    cause, stuck, crash = next(iter(answer["findings"]), None), next(iter(answer["stuck"]), None), answer.get("crash")
    place = stuck or crash
    return {
        "verdict": answer["verdict"],
        "cause": cause and f"{cause['id']} ({cause['confidence']})",
        "ranks": stuck["ranks"] if stuck else [crash["rank"]] if crash and crash["rank"] is not None else [],
        "function": place and place["function"],
        "verified": answer["fix"] and answer["fix"]["verified"],
    }


def keep(bundle, name, nsys):
    """Store a bundle as a recording, with nothing of this machine's folders in it."""
    files = members(bundle)
    home = pwd.getpwuid(os.getuid()).pw_dir
    places = {Path(nsys).parents[2]: "/opt/nsight", sys.prefix: "/opt/venv", sys.base_prefix: "/opt/python"}
    places[FOLDER.parents[1]] = "/opt/nsysdoc"
    with gzip.GzipFile(FOLDER / f"{name}.tar.gz", "wb", mtime=0) as packed, tarfile.open(None, "w", packed) as archive:
        for member, data in files.items():
            for path, plain in (place for place in places.items() if place[0] != "/usr"):
                data = data.replace(str(path).replace(home, "<home>").encode(), plain.encode())
            if KEPT.fullmatch(member):
                entry = tarfile.TarInfo(f"recording/{member}")
                entry.size = len(data)
                archive.addfile(entry, io.BytesIO(data))
    (FOLDER / f"{name}.json").write_text(json.dumps(gist(json.loads(files["answer.json"]))) + "\n")
