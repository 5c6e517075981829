import sys

from cctlib.cli import main
from cctpaper.benchmarks.suite import command

sys.exit(main(command=command))
