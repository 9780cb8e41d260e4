"""The guides and the README's first screen work as pasted. The auditor's guide and the README run
on the models that they name, and the others on a tiny one, except under tools/soak."""

import pytest

from tests import harness
from tests.docs.pasting import blocks, paste
from tools import quantised_models
from tools.tiny_models.adapters import write_adapter

# These need root, a cluster or a GPU, or tests elsewhere run their commands.
NOT_PASTED = {"install", "scaling", "gpu-check", "outside-verifiers", "clients"}
GUIDES = sorted(
    page for page in (harness.ROOT / "docs/guides").glob("*.md") if page.stem not in NOT_PASTED
)


@pytest.fixture
def follow(request, soaking, tmp_path):
    model = harness.REAL_MODEL if soaking else request.getfixturevalue("tiny_model")

    def run(steps):
        script = "".join(commands for commands, _ in steps)
        changes = {f"MODEL={harness.REAL_MODEL}": f"MODEL={model}"}
        if "SOURCE=~/verbatim" in script:
            request.getfixturevalue("real_model")  # which skips where none is wanted
            changes["SOURCE=~/verbatim"] = f"SOURCE={harness.ROOT}"
        if "COPY=./model-int4" in script:
            quantised_models.write_model(tmp_path / "model-int4")
        if "ADAPTER=./my-adapter" in script:
            base = request.getfixturevalue("real_model" if soaking else "tiny_model")
            write_adapter(tmp_path / "my-adapter", base)
        paste(steps, tmp_path, changes)

    return run


@pytest.mark.full
@pytest.mark.parametrize("guide", GUIDES, ids=lambda path: path.stem)
def test_a_guide_works_from_top_to_bottom(follow, guide):
    follow(blocks(guide.read_text()))


def test_the_readme_leads_to_a_replayed_receipt_and_its_case_file(real_model, tmp_path):
    (tmp_path / "build").symlink_to(harness.BUILD_DIR)
    first_screen = (harness.ROOT / "README.md").read_text().partition("\n## ")[0]
    (demo, _), *steps = blocks(first_screen)
    assert demo.startswith("tools/demo ") and steps
    paste(steps, tmp_path, {})
