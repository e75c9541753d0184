"""Which commands start an engine, and where that will answer."""

import pytest

from nsysdoc.model.command import Command
from nsysdoc.model.server import HttpRequest, Script
from nsysdoc.nsys import flags
from nsysdoc.run.engines import engine_key, script_for


def script(words, folder=""):
    return script_for(Script(), Command("nsys", *flags.parse(["-c", "cudaProfilerApi", *words.split()])), None, folder)


@pytest.mark.parametrize(
    ("words", "root"),
    [
        ("vllm serve M", "http://127.0.0.1:8000"),
        ("python /venv/bin/vllm serve M --host 0.0.0.0 --port=81 --data-parallel-rpc-port 5", "http://127.0.0.1:81"),
        ("python -m vllm.entrypoints.openai.api_server --ssl_certfile c.pem", "https://127.0.0.1:8000"),
        ("vllm serve M --uds /run/v.sock", "http+unix://%2Frun%2Fv.sock"),
        ("python -m sglang.launch_server --host ::", "http://[::1]:30000"),
        ("vllm serve --config c.yaml", "http://127.0.0.2:82"),
        ("sglang serve --config c.yaml --port 83", "http://127.0.0.2:83"),
        ("vllm serve --config absent.yaml", "http://127.0.0.1:8000"),
    ],
)
def test_an_engine_is_found_where_it_listens(tmp_path, words, root):
    (tmp_path / "c.yaml").write_bytes("\ufeffhost: 127.0.0.2\r\nport: 82\r\n".encode())
    found = script(words, str(tmp_path))
    assert (found.health, found.stop) == (f"{root}/health", HttpRequest(f"{root}/stop_profile"))


@pytest.mark.parametrize(
    "words",
    ["vllm bench serve", "python vllm_offline.py serve", "vllm serve M --headless", "vllm serve --port $PORT", "vllm"],
)
def test_what_only_looks_like_a_server_is_not_waited_for(words):
    assert script(words) is None


def test_the_key_for_profiling_is_the_admins_where_there_is_one(tmp_path):
    (tmp_path / "c.yaml").write_text("admin_api_key: filed")
    assert engine_key(["sglang", "serve", "--api-key", "user", "--admin-api-key", "admin"], {}) == "admin"
    assert engine_key(["sglang", "serve", "--api-key", "user", "--config", "c.yaml"], {}, str(tmp_path)) == "filed"
    assert engine_key(["vllm", "serve", "M"], {"VLLM_API_KEY": "variable"}) == "variable"
