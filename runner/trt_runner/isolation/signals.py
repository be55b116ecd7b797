"""Turns a request to stop into an exception in the main thread, whatever that thread waits for."""

import os
import signal
import sys
import threading
import time

_SETTLE_SECONDS = 0.05


def exit_on_signals() -> None:
    """Makes SIGTERM and SIGHUP raise ``SystemExit``, so that the copies of the tree are removed.

    The kernel gives a signal to another thread while the main one is starting a thread. Python
    then only notes it, and the main thread would sleep on. So each signal is followed by a nudge.
    """
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    signal.signal(signal.SIGURG, lambda *_: None)
    arrived, announce = os.pipe()
    os.set_blocking(announce, False)
    signal.set_wakeup_fd(announce, warn_on_full_buffer=False)
    main = threading.get_ident()

    def nudge() -> None:
        while number := os.read(arrived, 1)[0]:
            if number != signal.SIGURG:
                time.sleep(_SETTLE_SECONDS)
                signal.pthread_kill(main, signal.SIGURG)

    threading.Thread(target=nudge, daemon=True).start()
