"""Answers a worker's requests until its socket closes."""

from __future__ import annotations

import os
import socket
import sys
from typing import Any

from . import wire


def serve(descriptor: int, requests: Any) -> None:
    """Answers each request on the socket, and ends the process when that closes.

    ``requests`` has one method a request, and ``described`` for the errors that they raise.
    """
    os.set_inheritable(descriptor, False)
    stream = socket.socket(fileno=descriptor).makefile("rwb")
    while True:
        try:
            fields, arrays = wire.receive(stream)
        except EOFError:
            # Threads that the user's code left must not keep the process alive.
            os._exit(0)
        try:
            reply = getattr(requests, fields.pop("request"))(arrays, **fields)
        except BaseException as error:
            reply = requests.described(error), []
        sys.stdout.flush()
        wire.send(stream, *reply)
