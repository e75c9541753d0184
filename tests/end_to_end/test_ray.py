"""Real Ray, which starts `nsys profile` for each worker. It runs with only loopback."""

import sys
import time
from pathlib import Path

import pytest
from lab import NSYSDOC, ids, need_module

pytestmark = pytest.mark.recorded
DRIVER = """import nvtx, ray, threading, time, os
ray.init(num_cpus=1, include_dashboard=False, object_store_memory=100 << 20, _node_ip_address='127.0.0.1')
NSIGHT = {"nsight": {"t": "nvtx", "s": "none", "cpuctxsw": "none"}}

@ray.remote(runtime_env=NSIGHT)
class Model:
    def step(self):
        import nvtx
        with nvtx.range('step'): time.sleep(0.5)

@ray.remote(runtime_env=NSIGHT)
def stuck():
    lock = threading.Lock()
    lock.acquire()
    lock.acquire()

"""


@pytest.fixture
def driver(lab):
    need_module("ray")
    lab.nvtx()
    lab.only_loopback()
    (lab.bin / "python").unlink()
    lab.script("python", f'exec {sys.executable} "$@"')
    # With this file Ray does not ask any cloud's metadata service where it runs.
    (lab.root / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    lab.env |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_TMPDIR": str(lab.root)}
    return [sys.executable, "main.py"]


def test_an_actors_report_survives_the_end_of_the_job(lab, driver):
    lab.app(DRIVER + "model = Model.remote(); ray.get(model.step.remote())")
    ran = lab.run([*NSYSDOC, "watch", "--", *driver])
    print(ran.err)
    listed = [text.split()[-1] for text in ran.err.splitlines() if text.startswith("nsysdoc: report:")]
    assert (ran.code, [lab.ranges(report) for report in listed], lab.bundles()) == (0, [["step"]], [])


def test_a_healthy_ray_job(lab, driver):
    lab.app(DRIVER + "model = Model.remote(); ray.get(model.step.remote())")
    answer = lab.diagnose(*driver, options=["--max-runs", "2"])
    assert (answer["verdict"], answer["app_runs"]) == ("healthy", 1)
    assert [lab.ranges(report) for report in answer["reports"] if "/logs/nsight/" in report] == [["step"]]


def test_a_deadlocked_task_is_named_with_its_line(lab, driver):
    lab.app(DRIVER + "ray.get(stuck.remote())")
    answer = lab.diagnose(*driver, options=["--max-runs", "2"])
    first = answer["stuck"][0]
    assert (answer["verdict"], first["file"], first["line"], first["function"]) == (
        "app-problem",
        "main.py",
        15,
        "stuck",
    )


def test_attach_to_the_driver(lab, driver):
    lab.app(
        DRIVER.replace("    lock.acquire()\n", "    lock.acquire(); open('../started', 'w').close()\n", 1)
        + "ray.get(stuck.remote())"
    )
    answer = lab.attach(lab.start_until(driver, lab.has_started).pid)
    assert (answer["verdict"], answer["stuck"][0]["function"]) == ("hang", "stuck")


def test_no_python_on_the_path_of_rays_workers(lab, driver):
    (lab.bin / "python").rename(lab.bin / "python3")
    lab.env["PATH"] = str(lab.bin)
    for tool in Path("/usr/bin").iterdir():
        if not tool.name.startswith(("python", "nsys")):
            (lab.bin / tool.name).symlink_to(tool)
    lab.app(DRIVER + "model = Model.remote(); ray.get(model.step.remote())")
    answer = lab.diagnose(*driver, options=["--max-runs", "2"])
    assert (ids(answer)[0], answer["culprits"], answer["fix"]["verified"]) == ("program-missing", ["python"], True)
    assert "the driver waits for ever" in answer["findings"][0]["title"]


def test_an_actor_whose_demands_cannot_be_met(lab, driver):
    lab.app(
        DRIVER + "model = Model.options(num_cpus=64).remote(); open('../started', 'w'); ray.get(model.step.remote())"
    )
    running = lab.start_until(driver, lab.has_started)
    time.sleep(8)
    assert ids(lab.attach(running.pid))[0] == "ray-task-pending"
