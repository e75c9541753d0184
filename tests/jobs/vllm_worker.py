"""For `vllm serve --worker-cls vllm_worker.Worker`. The file `fault` names what its next step does first."""

import threading
from pathlib import Path

import torch
from vllm.v1.worker import gpu_worker


def take_twice():
    lock = threading.Lock()
    lock.acquire()
    lock.acquire()


def long_kernel():
    torch.cuda._sleep(20 * 1_500_000_000)
    torch.cuda.synchronize()


class Worker(gpu_worker.Worker):
    def execute_model(self, batch):
        if (fault := Path("fault")).exists():
            name = fault.read_text()
            fault.unlink()
            globals()[name]()
        return super().execute_model(batch)
