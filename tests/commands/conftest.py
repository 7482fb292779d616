import pytest

import codedla


@pytest.fixture(scope="session")
def two_workers():
    with codedla.LocalPool(2, timeout=60) as pool:
        yield pool


@pytest.fixture
def running_workers(two_workers, monkeypatch):
    """Commands in this process use a pool that has started, and has imported what it needs."""
    monkeypatch.setattr(codedla, "run", lambda main, **options: main(two_workers))
