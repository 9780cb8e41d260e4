"""Becomes a command that Linux kills when the thread that started it ends, however that ends.

python tether.py PARENT_PID COMMAND...
"""

import ctypes
import os
import signal
import sys

PR_SET_PDEATHSIG = 1

if __name__ == "__main__":
    if ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL)) != 0:
        sys.exit("cannot tie the server's life to pytest's")
    if os.getppid() == int(sys.argv[1]):  # or it has ended already
        os.execv(sys.argv[2], sys.argv[2:])
