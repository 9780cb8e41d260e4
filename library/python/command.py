#!python
"""`verbatim` in a wheel from tools/wheel, where the program lies beside its libraries."""

import os
import sys
from importlib import util

package = util.find_spec("verbatim_engine")
if not package or not package.origin:
    sys.exit(f"verbatim: {sys.executable} does not find the package verbatim-engine")
os.execv(f"{os.path.dirname(package.origin)}.scripts/verbatim", sys.argv)
