"""A store with its outsiders, and what a report says of them."""

import shutil
import sqlite3
from contextlib import closing

from tests.audit.conftest import ask


class Log:
    """A store with one receipt, and the flags that anchor and check it."""

    def __init__(self, verbatim, model, authority, witnesses=()):
        self.verbatim, self.model, self.witnesses = verbatim, model, witnesses
        self.ids = []
        self.ask()
        self.anchoring = ["--timestamp-url", authority.url]
        self.checking = ["--trust", verbatim.trust_file(), "--timestamp-ca", authority.ca]
        if witnesses:
            self.introduce()
            self.policy = self.quorum("all")
            self.anchoring += ["--witnesses", self.policy]
            self.checking += ["--witnesses", self.policy]

    def introduce(self):
        for witness in self.witnesses:
            witness.learn(self.verbatim)

    def quorum(self, needed, url_of_bob=None):
        ann, bob = self.witnesses
        path = self.verbatim.folder / f"witnesses-{needed}-{bool(url_of_bob)}"
        group = f"group both {needed} ann bob\nquorum both\n"
        path.write_text(ann.line() + bob.line(url_of_bob) + group)
        return path

    def ask(self, **options):
        self.ids += ask(self.verbatim, self.model, {}, **options)

    def anchor(self, *flags):
        return self.verbatim("log", "anchor", *(flags or self.anchoring))

    def verify(self, *more, status=0):
        return self.verbatim("verify", "--json", *self.checking, *more).fails(status).json()

    def export(self, *ids):
        bundle = self.verbatim.folder / "bundle"
        shutil.rmtree(bundle, ignore_errors=True)
        self.verbatim("log", "export", *(ids or ["--all"]), "-o", bundle).ok()
        return bundle

    def sql(self, statement, *rows):
        with closing(sqlite3.connect(self.verbatim.store / "audit.db")) as db, db:
            return db.executemany(statement, rows) if rows else db.execute(statement).fetchall()

    def save(self):
        """Returns a function that puts the store back as it is now."""
        copy = shutil.copytree(self.verbatim.store, self.verbatim.folder / "earlier")
        return lambda: (shutil.rmtree(self.verbatim.store), copy.rename(self.verbatim.store))


def assert_finds(report, check, *words, result="fail"):
    assert report["checks"][check] == result, report
    said = [f["message"] for f in report["findings"] if f["check"] == check]
    assert any(all(word in message for word in words) for message in said), said


def existence(report):
    return {each["id"]: each["existed_by"] for each in report["anchors"]["receipts"]}
