"""With this folder in PYTHONPATH, Python can reach only port $ONLY_PORT of 127.0.0.1. Any other
attempt fails, and is noted in the file $REFUSED, since clients hide such failures."""

import os
import sys

HOST, PORT, REFUSED = "127.0.0.1", int(os.environ["ONLY_PORT"]), os.environ["REFUSED"]


def check(event, args):
    if event in ("socket.connect", "socket.sendto"):
        wanted, allowed = args[1], [(HOST, PORT)]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        wanted, allowed = args[0], [HOST, HOST.encode()]
    else:
        return
    if wanted not in allowed:
        with open(REFUSED, "a") as refused:
            print(wanted, file=refused)
        raise PermissionError(f"this test may not reach {wanted}")


sys.addaudithook(check)
