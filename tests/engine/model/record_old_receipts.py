"""Makes store-0.1.0: a receipt from each folder that today's loader refuses or
reads otherwise. PROGRAM is a build of release 0.1.0.

    python -m tests.engine.model.record_old_receipts PROGRAM
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.engine.model import folders

if __name__ == "__main__":
    [program] = sys.argv[1:]
    kept = folders.RECORDED.with_name("store-0.1.0")
    with tempfile.TemporaryDirectory(prefix="misread-") as scratch:
        store, requests = ["--store", f"{scratch}/store"], Path(scratch, "requests.jsonl")
        for name, case in (folders.ONCE_ACCEPTED | folders.ONCE_MISREAD).items():
            body = {"prompt": "Hello <think>", "user": name, "temperature": 0, "max_tokens": 4}
            requests.write_text(json.dumps(body))
            model = ["-m", str(case.write(Path(scratch, name)))]
            subprocess.run([program, "run", *model, *store, "--input", requests], check=True)
        shutil.rmtree(kept, ignore_errors=True)
        subprocess.run([program, "log", "backup", "-o", kept, *store], check=True)
