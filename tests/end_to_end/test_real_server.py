"""`transformers serve` with a small model, on the CPU and with only loopback."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from lab import PROFILE, need_module

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
HEALTH = ["--health", "http://127.0.0.1:8000/health"]
# The real server, with a range around each model that it loads and each answer that it generates.
MAIN = """import nvtx, sys, transformers
from transformers.cli.transformers import main
def ranged(name, function):
    def call(*args, **options):
        with nvtx.range(name): return function(*args, **options)
    return call
base = transformers.PreTrainedModel
base.from_pretrained = classmethod(ranged('loading', base.from_pretrained.__func__))
transformers.GenerationMixin.generate = ranged('generate', transformers.GenerationMixin.generate)
if __name__ == '__main__': sys.exit(main())"""
ASK = f"""import json, urllib.request as u
body = {{"model": "{MODEL}", "messages": [{{"role": "user", "content": "Hi"}}], "max_tokens": 8}}
url, kind = "http://127.0.0.1:8000/v1/chat/completions", {{"Content-Type": "application/json"}}
assert json.load(u.urlopen(u.Request(url, json.dumps(body).encode(), kind)))["choices"]"""


@pytest.fixture
def server(lab):
    need_module("transformers")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "nsysdoc", "models")
    wanted = ["*.json", "*.safetensors", "*.txt"]
    fetch = f"import huggingface_hub as h; h.snapshot_download({MODEL!r}, allow_patterns={wanted})"
    quiet = {"HF_HOME": str(cache), "HF_HUB_DISABLE_TELEMETRY": "1"}
    subprocess.run([sys.executable, "-c", fetch], env=os.environ | quiet, check=True)
    lab.nvtx()
    lab.app(MAIN)
    (lab.cwd / "ask.py").write_text(ASK)
    lab.env |= quiet | {"HF_HUB_OFFLINE": "1"}
    lab.only_loopback()
    return [sys.executable, "main.py", "serve", MODEL, "--host", "127.0.0.1"]


def test_the_report_holds_the_load_and_not_the_loading(lab, server):
    steps = ["--warm-up", "python ask.py", "--load", "python ask.py && python ask.py"]
    ran = lab.nsysdoc(*PROFILE, "-t", "nvtx", "-o", "r", *HEALTH, *steps, *server)
    print(ran.err)
    assert (ran.code, lab.ranges("r.nsys-rep"), lab.strays()) == (0, ["generate", "generate"], [])


def test_it_is_healthy(lab, server):
    answer = lab.diagnose("nsys", *PROFILE, "-t", "nvtx", *server, options=[*HEALTH, "--load", "python ask.py"])
    assert (answer["verdict"], answer["app_runs"]) == ("healthy", 1)
