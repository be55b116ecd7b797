import signal
import subprocess
import sys

import pytest

SCRIPT = """
import signal, sys, threading, time
from trt_runner.isolation.signals import exit_on_signals
exit_on_signals()
signal.signal(signal.SIGINT, lambda number, _: sys.exit(128 + number))
def receive():
    time.sleep(0.3)
    signal.pthread_kill(threading.get_ident(), int(sys.argv[1]))
threading.Thread(target=receive).start()
threading.Event().wait()
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_that_another_thread_receives_wakes_the_main_one(number):
    done = subprocess.run([sys.executable, "-c", SCRIPT, str(int(number))], timeout=60)
    assert done.returncode == 128 + number
