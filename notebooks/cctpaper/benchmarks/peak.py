"""Run a command, and print its peak memory in KiB.

A process inherits its parent's peak. So run this by its path, which keeps the parent small.
"""

import resource
import subprocess
import sys

if __name__ == "__main__":
    subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
    print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
