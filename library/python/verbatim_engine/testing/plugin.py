"""The options, the fixture, and the hooks that make a moved answer the test's own failure."""

import os
import shlex
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from . import Pinned, Problem
from .goldens import Finding, Goldens
from .relay import Relay
from .server import Keeper, Server, find_server

UPDATED = "verbatim: updated"  # the titles of a report's sections, which xdist carries
NOT_UPDATED = "verbatim: not updated"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("verbatim").addoption(
        "--verbatim-update",
        action="store_true",
        help="record the calls of the tests that pass as their goldens",
    )
    parser.addini(
        "verbatim_model", "the models to serve, each MODEL or NAME=MODEL", type="linelist"
    )
    parser.addini("verbatim_arithmetic", "the profile that production runs", default="portable-1")
    parser.addini("verbatim_flags", "more flags for `verbatim serve`", default="")


def pytest_configure(config: pytest.Config) -> None:
    if config.getini("verbatim_model"):
        config.pluginmanager.register(_Run(config), "verbatim-run")


@pytest.fixture
def verbatim(request: pytest.FixtureRequest) -> Iterator[Pinned]:
    """A server whose answers are pinned for this test. Give clients `verbatim.base_url`."""
    run = request.config.pluginmanager.get_plugin("verbatim-run")
    if not isinstance(run, _Run):
        advice = "set verbatim_model in pytest's configuration: a model's folder, or org/name"
        pytest.fail(advice, pytrace=False)
    try:
        server, relay = run.connect()
    except Problem as why:
        raise pytest.fail.Exception(str(why), pytrace=False) from None
    relay.begin()
    yield Pinned(relay.base_url, tuple(server.models.values()))
    relay.end()


def _serve_flags(config: pytest.Config, folder: Path) -> list[str]:
    """A line may have several models, unless it is a folder's name as it stands."""
    models: list[tuple[str, str]] = []
    for line in config.getini("verbatim_model"):
        if (folder / line).is_dir():
            models.append(("", line))
        else:
            models += [entry.rpartition("=")[::2] for entry in shlex.split(line)]
    flags = ["--arithmetic", config.getini("verbatim_arithmetic")]
    for name, model in models:
        flags += ["--model", os.path.expanduser(model)]
        if any(name for name, _ in models):
            flags += ["--served-model-name", name or model]
    return flags + shlex.split(config.getini("verbatim_flags"))


@dataclass
class _Progress:
    returned: bool = False  # a report that comes sooner is a subtest's
    partial: bool = False


PROGRESS = pytest.StashKey[_Progress]()


class _Run:
    """The hooks of a run that names a model."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._server: Server | None = None
        self._relay: Relay | None = None
        self._keeper: Keeper | None = None
        self._updated = 0
        self._not_updated: list[str] = []
        if hasattr(config, "workerinput"):
            self._keeper_port: int = config.workerinput["verbatim_keeper"]
        else:
            folder = config.inipath.parent if config.inipath else config.rootpath
            try:
                self._keeper = Keeper(_serve_flags(config, folder), folder)
            except ValueError as why:
                raise pytest.UsageError(f"verbatim_model or verbatim_flags: {why}") from None
            self._keeper_port = self._keeper.port

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["verbatim_keeper"] = self._keeper_port

    def pytest_unconfigure(self) -> None:
        if self._keeper:
            self._keeper.close()
        if self._relay:
            self._relay.close()

    def connect(self) -> tuple[Server, Relay]:
        self._server = self._server or find_server(self._keeper_port)
        self._relay = self._relay or Relay(self._server.port)
        return self._server, self._relay

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, object, object]:
        progress = item.stash[PROGRESS] = _Progress()
        try:
            return (yield)
        finally:
            progress.returned = True

    # Innermost, so that xfail and other plugins see the failure as they would an assertion's.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.when != "call" or PROGRESS not in item.stash:
            return report
        progress = item.stash[PROGRESS]
        progress.partial |= not report.passed
        if not progress.returned:
            return report
        try:
            wrong = self._conclude(item, report, whole=not progress.partial)
        except (Problem, OSError) as why:
            wrong = str(why)
        if wrong and not report.passed:
            report.sections.append(("verbatim", wrong))
        elif wrong:
            failing = pytest.CallInfo.from_call(lambda: pytest.fail(wrong, pytrace=False), "call")
            call.excinfo = failing.excinfo
            report = pytest.TestReport.from_item_and_call(item, call)
        return report

    def _conclude(self, item: pytest.Item, report: pytest.TestReport, whole: bool) -> str:
        """Judges or accepts the test's calls, and gives what is still wrong. A test without the
        fixture has made none, which is wrong if some are recorded."""
        calls = self._relay.end() if self._relay else []
        for call in calls:
            call.ended.wait()
            if call.lost:
                raise Problem(f"the server did not answer {call.lost}")
        calls = [call for call in calls if call.receipt]
        within = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
        goldens = Goldens(
            item.path.parent / "goldens" / item.path.stem,
            ".".join([*within, item.name]),
            self._config.getini("verbatim_arithmetic"),
        )
        findings = goldens.judge(calls, self._server, whole)
        text = "\n\n".join(map(self._describe, findings))
        if not findings:
            return ""
        if not self._config.getoption("verbatim_update"):
            return f"{text}\n\nTo accept this, run pytest with --verbatim-update."
        if not whole:
            report.sections.append((NOT_UPDATED, f"{text}\n\nThe test did not pass."))
            return ""
        for finding in findings:
            goldens.accept(finding, self._server)
        report.sections.append((UPDATED, text))
        return ""

    def _describe(self, finding: Finding) -> str:
        return f"{os.path.relpath(finding.suite, self._config.rootpath)}:\n{finding.text}"

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        titles = [title for title, _ in report.sections]
        self._updated += UPDATED in titles
        self._not_updated += [report.nodeid] * (NOT_UPDATED in titles)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._config.getoption("verbatim_update"):
            tests = f"{self._updated} test{'s' * (self._updated != 1)}"
            terminalreporter.write_line(f"verbatim: updated the goldens of {tests}")
            for name in self._not_updated:
                terminalreporter.write_line(f"verbatim: not updated, as it did not pass: {name}")
