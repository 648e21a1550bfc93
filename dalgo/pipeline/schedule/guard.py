"""A script that leads a child's process group, and ends the group if the scheduler dies.

Its standard input is a pipe from the scheduler, which the system closes however the scheduler ends.
"""

import os
import signal
import sys
import time

if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    sys.stdin.buffer.read()
    os.killpg(0, signal.SIGTERM)
    time.sleep(float(sys.argv[1]))
    os.killpg(0, signal.SIGKILL)
