"""A vendor's compiler with no simulator: `compiler.py MODEL ARTIFACT`. It prints $SAYS."""

import os
import sys
from pathlib import Path

print(os.environ.get("SAYS", ""))
Path(sys.argv[2]).write_bytes(os.environ.get("WRITES", "program").encode())
sys.exit(int(os.environ.get("CODE", "0")))
