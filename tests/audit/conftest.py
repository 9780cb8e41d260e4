import shutil
import sqlite3
from contextlib import closing
from typing import NamedTuple

import pytest

from tests import harness

POLICIES = """{"format": 1,
 "policies": {"extract@2": {"owner": "risk", "defaults": {"temperature": 0}}},
 "routes": {"extract": [{"policy": "extract@2", "weight": 100}]}}
"""
HOSTILE = '=1+1,"<script>alert(1)</script>"\x1b[2J'


def question(text, **more):
    return {"messages": [{"role": "user", "content": text}], "max_tokens": 6, **more}


QUESTIONS = [
    question("Approve the loan of Zebulon?", route="extract", metadata={"case": "4711"}),
    question("And this one?", user="ann", metadata={"case": "4712", "note": HOSTILE}),
    {"prompt": "Once", "max_tokens": 4, "n": 2, "request_id": "r-3"},
]
ADA = {"prompt": "Zebulon owes", "user": "ada-lovelace"}
BOB = {"prompt": "Quentin paid", "user": "bob-noxious"}


def listed(verbatim, *flags):
    return [receipt["id"] for receipt in verbatim("log", "list", "--json", *flags).ok().json()]


def folder_holds(folder, text):
    return any(text in path.read_bytes() for path in folder.rglob("*") if path.is_file())


def store_holds(verbatim, text):
    return folder_holds(verbatim.store, text)


def query(database, text, *values):
    with closing(sqlite3.connect(database)) as db, db:
        return db.execute(text, values).fetchall()


def tamper(verbatim, statement):
    with closing(sqlite3.connect(verbatim.store / "audit.db")) as db, db:
        assert db.execute(statement).rowcount


def ask(verbatim, model, *references, flags=(), **options):
    """One short answer for each dict of fields. Returns their ids."""
    bodies = [{"prompt": "Once", "max_tokens": 1, **fields} for fields in references]
    return [response["id"] for response in verbatim.answers(model, bodies, *flags, **options)]


def erased(verbatim):
    return [r["id"] for r in verbatim("log", "list", "--json").ok().json() if r["erased"]]


class Audited(NamedTuple):
    """A store with the answers to QUESTIONS, its trust file, and a checkpoint from after the
    first of them."""

    responses: list
    trust: object
    checkpoint: object

    def id(self, number):
        return self.responses[number]["id"]


@pytest.fixture(scope="session")
def first_store(tmp_path_factory, tiny_model):
    folder = tmp_path_factory.mktemp("audited")
    program = harness.Verbatim(folder)
    (folder / "policies.json").write_text(POLICIES)
    flags = ("--policies", folder / "policies.json")
    responses = program.answers(tiny_model, QUESTIONS[:1], *flags)
    (folder / "checkpoint").write_text(program("log", "checkpoint").ok().stdout)
    responses += program.answers(tiny_model, QUESTIONS[1:], *flags)
    return program.store, Audited(responses, program.trust_file(), folder / "checkpoint")


@pytest.fixture
def audited(verbatim, first_store):
    """Puts a copy of that store where `verbatim` looks for it."""
    store, facts = first_store
    shutil.copytree(store, verbatim.store)
    return facts
