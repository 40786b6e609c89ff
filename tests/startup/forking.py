"""Runs commands in forks of a Python that has imported fairseq, which takes each one seconds.

A command still gets its own process, arguments, folder, environment, streams and exit status.
"""

import json
import os
import socket
import sys
from pathlib import Path

from fairseq_ext_repairs import SWITCH

ADDRESS = "TESTS_FORK_SERVER"
COMMANDS = ("fairseq-ext", "fairseq-train", "fairseq-hydra-train")
STREAMS = (0, 1, 2)


def hand_over():
    """If this process is one of the commands and there is a server, end as its fork does."""
    command = sys.orig_argv[1:]
    if not (os.environ.get(ADDRESS) and command and Path(command[0]).name in COMMANDS):
        return
    if os.environ.get(SWITCH):  # the server has every repair
        return
    server = socket.socket(socket.AF_UNIX)
    server.connect(os.environ[ADDRESS])
    socket.send_fds(server, [b"\0"], STREAMS)
    server.sendall(json.dumps([command, str(Path.cwd()), dict(os.environ)]).encode() + b"\n")
    os._exit(server.recv(1)[0])


def serve(listener):
    """One command at a time. Returns only in a fork, which has become that command."""
    while True:
        client, _ = listener.accept()
        with client, client.makefile("rb") as request:
            _, streams, _, _ = socket.recv_fds(client, 1, len(STREAMS))
            command, folder, environment = json.loads(request.readline())
            fork = os.fork()
            for own, given in zip(STREAMS, streams, strict=True):
                if not fork:
                    os.dup2(given, own)
                os.close(given)
            if not fork:
                os.chdir(folder)
                os.environ.clear()
                os.environ.update(environment)
                sys.argv = command
                return
            client.send(bytes([os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1]) % 256]))


if __name__ == "__main__":
    import gc
    import logging
    import runpy

    import altair  # noqa: F401
    import fairseq.trainer  # noqa: F401
    import torch._dynamo  # noqa: F401

    logging.root.handlers.clear()  # each command sets up its own
    gc.freeze()
    serve(socket.socket(fileno=int(sys.argv[1])))
    runpy.run_path(sys.argv[0], run_name="__main__")
