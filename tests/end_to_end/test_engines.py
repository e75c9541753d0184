"""Real vLLM and SGLang, on the CPU and with only loopback."""

import shlex

import pytest
from lab import ENGINES, PROFILE

pytestmark = pytest.mark.recorded
LIGHT = [*PROFILE, "-t", "cuda,nvtx"]


@pytest.mark.parametrize("name", ENGINES)
def test_diagnose_waits_for_an_engine_with_no_option(lab, name):
    """For vLLM behind a script, which shows only once it runs that it is one."""
    server = lab.engine(name)
    if name == "vllm":
        lab.script("serve", shlex.join(server))
    (lab.root / "short.yaml").write_text("limits: {busy: 5}")  # either would still be loading by then
    command = ["serve"] if name == "vllm" else server
    answer = lab.diagnose("nsys", *LIGHT, *command, options=["--config", lab.root / "short.yaml"])
    assert (answer["verdict"], answer["app_runs"], "is ready" in answer["summary"]) == ("healthy", 1, True)
    assert answer["trials"][0]["command"] == shlex.join(["nsys", *LIGHT, *command])


@pytest.mark.parametrize("name", ENGINES)
def test_profile_captures_the_load_of_an_engine_and_ends_it_cleanly(lab, name):
    ran = lab.nsysdoc(*LIGHT, "--preset", name, "--load", "ask 8", "-o", "r", *lab.engine(name))
    print(ran.out[-3000:], ran.err[-3000:])
    assert (ran.code, lab.reports(), lab.bundles(), lab.strays()) == (0, ["r.nsys-rep"], [], [])
    assert ("POST /v1/completions" in ran.out + ran.err, "crashed" in ran.out + ran.err) == (True, False)
