import sys

from cctlib.cli import main

sys.exit(main())
