#!/usr/bin/env python3
"""Runs every GPU test and every example on this machine's NVIDIA GPU, and tabulates them.

Results are saved as they come, and a second call on the same tree goes on from them.
Exit status: 0 all passed; 1 something failed or was skipped; 2 bad usage, or results of another
tree or card; 3 no NVIDIA GPU; 4 nothing failed, but steps are left.
"""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "src"))
    from gpu_checking.main import main

    sys.exit(main(__doc__))
