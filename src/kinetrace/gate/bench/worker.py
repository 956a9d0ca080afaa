"""The process in which one case runs. It stands in the suite's folder."""

import ctypes
import faulthandler
import signal
import sys
from pathlib import Path

from kinetrace.gate.bench.exchange import Exchange

_PR_SET_PDEATHSIG = 1


def main() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # a runner that is killed cannot end it
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1, chain=True)  # at the time limit: every thread's stack, and then the end
    exchange, callers_folder = map(Path, sys.argv[1:])
    del sys.argv[1:]

    from kinetrace.gate.bench.stages import Stages  # imports torch, which may crash too

    sys.path[:0] = [str(Path.cwd()), str(callers_folder)]
    Stages(Exchange(exchange), callers_folder).run()
