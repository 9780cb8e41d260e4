"""The docs' links lead somewhere, and the reference leaves nothing out."""

import re

from tests import harness

README = harness.ROOT / "README.md"
PAGES = [README, harness.ROOT / "CHANGELOG.md", harness.ROOT / "goldens/README.md"]
PAGES += (harness.ROOT / "docs").rglob("*.md")
REFERENCE = (harness.ROOT / "docs/reference/program.md").read_text()


def prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.M | re.S)


def links(page):
    """Each relative link's file and anchor."""
    for target in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        if "://" not in target:
            name, _, anchor = target.partition("#")
            yield (page.parent / name).resolve() if name else page, anchor


def anchors(page):
    """As GitHub and GitLab make them."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_and_anchor_resolves():
    every = [(page, *link) for page in PAGES for link in links(page)]
    broken = [
        f"{page.name}: {path}#{anchor}"
        for page, path, anchor in every
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert every and broken == []


def test_the_readme_or_the_index_lists_every_page():
    indexes = README, harness.ROOT / "docs/README.md"
    listed = {path for index in indexes for path, _ in links(index)}
    assert set((harness.ROOT / "docs").rglob("*.md")) - listed == set()


def test_the_reference_has_every_command(verbatim):
    commands = {
        " ".join(path) for path, text in harness.helps(verbatim) if "\nCommands:" not in text
    }
    table = REFERENCE.partition("\n## Commands\n")[2].partition("\n## ")[0]
    first_cells = " ".join(re.findall(r"^\| (.*?) \|", table, re.M))
    assert set(re.findall("`(.+?)`", first_cells)) == commands


def test_the_reference_has_the_man_pages_variables():
    manual = (harness.ROOT / "app/man/verbatim.1.in").read_text()
    theirs = manual.partition(".SH ENVIRONMENT\n")[2].partition("\n.SH ")[0]
    ours = REFERENCE.partition("\n## Environment\n")[2].partition("\n## ")[0]
    assert set(re.findall("`([A-Z_]+)`", ours)) == set(re.findall(r"\b[A-Z_]{4,}\b", theirs))
