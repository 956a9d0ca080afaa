"""Factories whose models go wrong, each in its own way."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import torch


class Model(torch.nn.Module):
    def __init__(self, fault):
        super().__init__()
        self.linear, self.fault = torch.nn.Linear(8, 8), fault

    def forward(self, x, scale=1):
        x = self.linear(x) * scale
        if self.fault == "break":
            torch._dynamo.graph_break()
        elif self.fault == "wrong" and torch.compiler.is_compiling():
            x = x + 0.01
        elif self.fault == "static":
            x = x + torch.ones(4, 8)
        elif self.fault == "random":
            x = x + os.urandom(1)[0] + time.perf_counter_ns() % 1000
        elif self.fault == "segfault":
            os.kill(os.getpid(), signal.SIGSEGV)
        elif self.fault == "slow":
            torch.linspace(0, 1, 200_000).sort(descending=True)
        return {"logits": x.relu()}


def model(fault=None):
    return Model(fault), {"x": torch.randn(4, 8), "scale": 2}


def recurrent():
    return torch.nn.GRU(8, 8), torch.randn(4, 8)


def hanging(pids):
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    Path(f"{pids}.new").write_text(f"{os.getpid()} {child.pid}")
    Path(f"{pids}.new").rename(pids)
    child.wait()
