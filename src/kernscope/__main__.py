"""`python -m kernscope`."""

import sys

from kernscope.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
