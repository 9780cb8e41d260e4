"""Follows a page as a reader would. Its `sh` blocks run in one shell, a `python` block is a program
that this shell runs, and a `text` block holds lines that the block before it must print, in order,
with … for anything."""

import contextlib
import os
import re
import signal
import socket
import subprocess

from tests import harness

END_OF_BLOCK = "== end of block =="


def blocks(page):
    """Each block's commands, and the lines that it must print."""
    found = []
    for kind, text in re.findall(r"^```(\w*)\n(.*?)^```$", page, re.M | re.S):
        if kind == "sh":
            found.append((text, []))
        elif kind == "python":
            found.append((f"cat > example.py <<'END'\n{text}END\npython example.py\n", []))
        else:
            assert kind == "text", f"a block that is neither run nor compared:\n{text}"
            found[-1][1].extend(text.splitlines())
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def run_script(script, folder):
    """The status and all output. Servers that a failed script leaves behind are ended."""
    env = {
        **os.environ,
        "PATH": f"{harness.BUILD_DIR}:{os.environ['PATH']}",
        "VERBATIM_STORE": str(folder / "default-store"),
        "no_proxy": "127.0.0.1",
    }
    printed = folder / "printed"
    with printed.open("a") as out:
        shell = subprocess.Popen(
            ["bash", "-euo", "pipefail", "-c", script],
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=out,
            start_new_session=True,
        )
        try:
            status = shell.wait(harness.TIME_LIMIT)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    return status, printed.read_text(errors="replace")


def paste(steps, folder, changes):
    """Runs what `blocks` gave, with each key of `changes` replaced by its value."""
    script = "".join(f"{commands}echo '{END_OF_BLOCK}'\n" for commands, _ in steps)
    for old, new in ({"PORT=8000": f"PORT={free_port()}"} | changes).items():
        script = script.replace(old, new)
    status, printed = run_script(script, folder)
    outputs = printed.split(END_OF_BLOCK + "\n")
    assert status == 0, f"status {status} from:\n{steps[len(outputs) - 1][0]}\n{outputs[-1]}"
    for (commands, expected), output in zip(steps, outputs[:-1], strict=True):
        lines = iter(output.split("\n"))
        for line in expected:
            pattern = ".*".join(map(re.escape, line.split("…")))
            found = any(re.fullmatch(pattern, candidate) for candidate in lines)
            assert found, f"{commands}\ndid not print {line!r}, but:\n{output}"
