"""`python -m Magpie.mcp`."""

import sys

from kernscope_compat.magpie import mcp

if __name__ == "__main__":
    sys.exit(mcp())
