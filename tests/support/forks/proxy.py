"""Stands for a fork of the server: takes its signals, and ends as it ends.

This is the text of ``python -c``, with the arguments ``CONNECTION DESCRIPTORS COMMAND...``. If the
server starts no fork, this process becomes the command. The modules are built in, and start sooner
than those that wrap them.
"""

import _signal
import _socket
import marshal
import posix
import sys

connection = _socket.socket(fileno=int(sys.argv[1]))
passed, command = [int(each) for each in sys.argv[2].split()], sys.argv[3:]
kinds = ("user", "mnt", "pid", "net", "ipc", "uts")
namespaces = [posix.open(f"/proc/self/ns/{kind}", posix.O_RDONLY) for kind in kinds]
leads = posix.getpgrp() == posix.getpid()
request = marshal.dumps((command, posix.environ, posix.getcwd(), [0, 1, 2, *passed], leads))
sent = b"".join(each.to_bytes(4, sys.byteorder) for each in (0, 1, 2, *passed, *namespaces))
try:
    connection.sendmsg([request], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, sent)])
    started = connection.recv(1)
except OSError:
    started = False
if not started:
    connection.close()
    posix.execv(command[0], command)

for descriptor in passed:
    posix.close(descriptor)
for number in (_signal.SIGHUP, _signal.SIGINT, _signal.SIGTERM):
    _signal.signal(number, lambda number, _: connection.send(bytes([number])))
status = int(connection.recv(16))
if status < 0:
    if -status != _signal.SIGKILL:
        _signal.signal(-status, _signal.SIG_DFL)
    posix.kill(posix.getpid(), -status)
posix._exit(status % 256)
