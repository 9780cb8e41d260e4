"""The guides and the README's first screen work as pasted, on a tiny model; under tools/soak, on
the model that they name, as the auditor's always does. A page's `sh` blocks run in one shell, and a
`text` block holds lines that the block before it must print, in order, with … for anything."""

import contextlib
import os
import re
import signal
import socket
import subprocess

import pytest

from tests import harness
from tools import quantised_models

# These need root, a cluster or a GPU, or tests elsewhere run their commands.
NOT_PASTED = {"install", "scaling", "gpu-check", "outside-verifiers"}
GUIDES = sorted(
    page for page in (harness.ROOT / "docs/guides").glob("*.md") if page.stem not in NOT_PASTED
)
END_OF_BLOCK = "== end of block =="


def blocks(page):
    """Each `sh` block, and the lines that it must print."""
    found = []
    for kind, text in re.findall(r"^```(\w*)\n(.*?)^```$", page, re.M | re.S):
        assert kind in ("sh", "text"), f"a block that is neither run nor compared:\n{text}"
        if kind == "sh":
            found.append((text, []))
        else:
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


@pytest.fixture
def follow(request, soaking, tmp_path):
    model = harness.REAL_MODEL if soaking else request.getfixturevalue("tiny_model")

    def run(steps):
        script = "".join(f"{commands}echo '{END_OF_BLOCK}'\n" for commands, _ in steps)
        script = script.replace(f"MODEL={harness.REAL_MODEL}", f"MODEL={model}")
        script = script.replace("PORT=8000", f"PORT={free_port()}")
        if "SOURCE=~/verbatim" in script:
            request.getfixturevalue("real_model")  # which skips where none is wanted
            script = script.replace("SOURCE=~/verbatim", f"SOURCE={harness.ROOT}")
        if "COPY=./model-int4" in script:
            quantised_models.write_model(tmp_path / "model-int4")
        status, printed = run_script(script, tmp_path)
        outputs = printed.split(END_OF_BLOCK + "\n")
        assert status == 0, f"status {status} from:\n{steps[len(outputs) - 1][0]}\n{outputs[-1]}"
        for (commands, expected), output in zip(steps, outputs[:-1], strict=True):
            lines = iter(output.split("\n"))
            for line in expected:
                pattern = ".*".join(map(re.escape, line.split("…")))
                found = any(re.fullmatch(pattern, candidate) for candidate in lines)
                assert found, f"{commands}\ndid not print {line!r}, but:\n{output}"

    return run


@pytest.mark.parametrize("guide", GUIDES, ids=lambda path: path.stem)
def test_a_guide_works_from_top_to_bottom(follow, guide):
    follow(blocks(guide.read_text()))


def test_the_readme_leads_to_a_replayed_receipt(follow, tmp_path):
    (tmp_path / "build").symlink_to(harness.BUILD_DIR)
    first_screen = (harness.ROOT / "README.md").read_text().partition("\n## ")[0]
    (demo, _), *steps = blocks(first_screen)
    assert demo.startswith("tools/demo ") and steps
    follow(steps)
