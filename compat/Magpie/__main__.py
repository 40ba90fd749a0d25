"""`python -m Magpie`."""

import sys

from kernscope_compat.magpie import main

if __name__ == "__main__":
    sys.exit(main())
