"""The clients' guide works as pasted, and no client reaches for anything but the server. Three
clients run on a scripted model. Under tools/soak all do, in an environment of their own, and then
on the model that the guide names."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests import harness
from tests.docs.pasting import blocks, free_port, paste
from tests.request import odd_models
from tools.tiny_models import CHAT_TEMPLATE

HERE = Path(__file__).parent
GUIDE = (harness.ROOT / "docs/guides/clients.md").read_text()
NAMED_MODEL = re.search(r"^MODEL=(.*)", GUIDE, re.M)[1]
_, SERVE, *CLIENTS, CHECK = GUIDE.split("\n## ")


@pytest.fixture(scope="module")
def python_folder(soaking):
    if not soaking:
        return Path(sys.executable).parent
    folder = harness.BUILD_DIR / "clients"
    if not (folder / "bin/pip").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    wanted = HERE / "clients-requirements.txt"
    subprocess.run([folder / "bin/pip", "install", "-q", "-r", wanted], check=True)
    return folder / "bin"


def scripted(folder):
    """Its template ends in a cue for what to say: a call of the one tool, or else the answer."""
    port, answer, end = '{"port": "Cork"}', '{"port": "Cork", "hour": 14}', "<|im_end|>"
    calls = {
        "tide": port,
        "Lookup": port,
        "Tide": answer,
        "PartialTide": answer,
        "final_result": answer,
    }
    script = ["<|answer|>", answer]
    cues = "{% if not tools or messages[-1].role == 'tool' and tools[0].function.name == 'tide' %}"
    cues += "<|answer|>"
    for name, arguments in calls.items():
        call = f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'
        script += [end, f"<|{name}|>", call]
        cues += f"{{% elif tools[0].function.name == '{name}' %}}<|{name}|>"
    template = CHAT_TEMPLATE + "{% if add_generation_prompt %}" + cues + "{% endif %}{% endif %}"
    return odd_models.scripted(folder, script, template, without=["<tool_call>", "</tool_call>"])


def offline(port, refused):
    return {"PYTHONPATH": str(HERE / "offline"), "ONLY_PORT": str(port), "REFUSED": str(refused)}


@pytest.mark.parametrize("kind", ["scripted", "named"] if harness.SOAKING else ["scripted"])
@pytest.mark.full
def test_each_client_keeps_its_receipts_and_they_replay(
    verbatim, python_folder, soaking, tmp_path, monkeypatch, kind
):
    if kind == "named":
        model = verbatim("pull", NAMED_MODEL).ok().stdout.rstrip("\n")
    else:
        model = scripted(tmp_path / "model")
    port, refused = free_port(), tmp_path / "refused"
    for name, value in offline(port, refused).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PATH", f"{python_folder}:{os.environ['PATH']}")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))

    clients = CLIENTS if soaking else CLIENTS[:3]
    changes = {f"MODEL={NAMED_MODEL}": f"MODEL={model}", "PORT=8000": f"PORT={port}"}
    paste(blocks("\n".join([SERVE, *clients, CHECK])), tmp_path, changes)
    assert not refused.exists(), refused.read_text()
    cases = [line.split()[0] for line in (tmp_path / "kept").read_text().splitlines()]
    assert len(set(cases)) == len(clients) and min(map(cases.count, cases)) >= 3
    assert len(verbatim("log", "list", "--json").ok().json()) == len(cases)


def test_a_client_that_reached_for_another_server_would_be_noticed(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as other:
        address, refused = other.getsockname(), tmp_path / "refused"
        program = [sys.executable, "-c", f"import socket; socket.create_connection({address})"]
        for allowed, status in ((address[1], 0), (0, 1)):
            done = subprocess.run(program, env=offline(allowed, refused), capture_output=True)
            assert (done.returncode, refused.exists()) == (status, bool(status))
    assert refused.read_text() == f"{address}\n"
