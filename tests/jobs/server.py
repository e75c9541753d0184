"""A server that listens at once, loads meanwhile, and hands each request to an engine in a spawned process.

Usage: server.py --port N [MODE...]. A mode that ends in `?` applies only under NVTX tracing.
"""

import http.server
import multiprocessing
import os
import signal
import sys
import threading
import time
from pathlib import Path

import nvtx

TRACED = "NVTX_INJECTION64_PATH" in os.environ
MODES = {mode.rstrip("?") for mode in sys.argv[3:] if TRACED or not mode.endswith("?")}
ENDINGS = {"gives-up", "loses-engine"}
lock = threading.Lock()


def load_weights():
    with lock, nvtx.range("loading"):
        for shard in range(40 if "slow" in MODES else 2):
            print("shard", shard, flush=True)
            time.sleep(0.4)
        if "stuck-loading" in MODES:
            lock.acquire()


def generate(path, tensor):
    with lock, nvtx.range(path.strip("/")):
        if "stuck-answering" in MODES:
            lock.acquire()
        if tensor is not None:
            for _ in range(100):
                tensor.add_(1)
            tensor.cpu()


def engine(pipe):
    if MODES & ENDINGS:
        Path("/proc/self/comm").write_text("vllm::engine")
    load_weights()
    tensor = __import__("torch").ones(8, device="cuda") if "gpu" in MODES else None
    pipe.send("loaded")
    while path := pipe.recv():
        if path.endswith("_profile"):
            getattr(sys.modules["torch"].cuda.profiler, path[1:].removesuffix("_profile"))()
        elif path == "/last" and "loses-engine" in MODES:
            os.kill(os.getpid(), signal.SIGKILL)
        elif path == "/last" and "gives-up" in MODES:
            continue  # an answer would end the load, and the run with it, before the server has failed
        elif "drops-requests" in MODES:
            continue
        else:
            generate(path, tensor)
        pipe.send("done")


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/health":
            return self.reply(200 if loaded.is_set() else 503)
        if self.path == "/absent" or not loaded.is_set():
            return self.reply(404 if loaded.is_set() else 503)
        if self.path == "/last":
            asked_last.set()
        ours.send(self.path)
        ours.recv()
        return self.reply(500 if "errors" in MODES else 200)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        with Path("../posted").open("a") as file:
            print(self.path, body, file=file)
        return self.do_GET() if "gpu" in MODES else self.reply(404 if "no-profiler" in MODES else 200)

    def reply(self, status):
        self.send_response(status)
        self.end_headers()


def come_up():
    ours.recv()
    loaded.set()
    print("APP_RAN: startup complete", flush=True)


def leave(*_):
    time.sleep(3)
    Path("../ended-gently").write_text("with its engine" if multiprocessing.active_children() else "alone")
    os._exit(0)


def supervise(worker):
    """After the request `/last`, it reaps its engine faster than a sample can see how that ended, and then fails."""
    asked_last.wait()
    try:
        if "gives-up" in MODES:
            raise ValueError("the cache is full")
        worker.join()
        raise RuntimeError("Executor failed.")
    finally:
        worker.terminate()
        worker.join()
        time.sleep(3)


if __name__ == "__main__":
    ours, theirs = multiprocessing.Pipe()
    loaded, asked_last = threading.Event(), threading.Event()
    server = http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), Handler)
    worker = multiprocessing.get_context("spawn").Process(target=engine, args=[theirs], daemon=True)
    worker.start()
    threading.Thread(target=come_up, daemon=True).start()
    if "slow-exit" in MODES:
        signal.signal(signal.SIGTERM, leave)
    if MODES & ENDINGS:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        supervise(worker)
    server.serve_forever()
