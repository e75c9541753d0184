import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from lab import FalseStart, Lab

from nsysdoc.errors import NsysNotFoundError
from nsysdoc.host.installs import find_nsys, full_path

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    except Exception as error:
        if "lab" in item.funcargs and item.funcargs["lab"].lost_agent:
            raise FalseStart(str(error)) from error
        raise


@pytest.fixture(scope="session")
def nsys():
    try:
        return full_path(find_nsys(os.environ.get("NSYSDOC_NSYS"), os.environ), os.environ)
    except NsysNotFoundError:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no nsys; scripts/test fetches one")


@pytest.fixture
def lab(nsys):
    # Not tmp_path: nsys puts a socket into TMPDIR, and a socket's path must be short.
    lab = Lab(Path(tempfile.mkdtemp(prefix="lab-", dir="/tmp")), nsys)
    yield lab
    lab.close()
