"""A store that has two receipts, and a bucket for it."""

import shutil

import pytest

from tests import harness
from tests.audit.archive.harness import Site
from tests.audit.buckets import Mock
from tests.audit.conftest import ADA, BOB
from tests.audit.keys import key_in_file
from tests.audit.outsiders import running


@pytest.fixture(scope="module")
def first_site(tmp_path_factory, tiny_model):
    """Its model is nowhere but in its store."""
    site = Site(harness.Verbatim(tmp_path_factory.mktemp("site")), 0)
    key_in_file(site.folder / "content.pem")
    model = shutil.copytree(tiny_model, site.folder / "model")
    ids = site.ask(model, ADA, BOB)
    shutil.rmtree(model)
    return site.folder, ids


@pytest.fixture
def bucket():
    with running(Mock()) as mock:
        yield mock


@pytest.fixture
def site(verbatim, first_site, bucket):
    shutil.copytree(first_site[0], verbatim.folder, dirs_exist_ok=True)
    site = Site(verbatim, bucket.port)
    site.ada, site.bob = first_site[1]
    return site


@pytest.fixture(scope="module")
def large_model(tiny_models):
    """Its weights take two parts."""
    return tiny_models(intermediate_size=24576)
