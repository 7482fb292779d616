import os
import tempfile

import pytest
import threadpoolctl
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers
from support import DATA

import codedla
from codedla.kernels import _core

collect_ignore = ["programs", "in_ranks"]  # these run under mpiexec, started by other tests

# Tests run side by side, so the idle threads of OpenMP and OpenBLAS must not spin.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
# NumPy was loaded too early to see those.
threadpoolctl.threadpool_limits(1)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")
# Hypothesis also draws on the constants in whichever modules are loaded, which undoes the seed.
if hasattr(providers, "_get_local_constants"):
    providers._get_local_constants = providers.Constants


@pytest.fixture(scope="session")
def pool():
    with codedla.LocalPool(7, timeout=60) as shared:
        yield shared


@pytest.fixture
def data():
    if not DATA.is_dir():
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"no real data in {DATA}; set CODEDLA_TEST_DATA")
    return DATA


@pytest.fixture
def lithops(tmp_path_factory, monkeypatch):
    """Lithops keeps a copy of itself in the temporary folder, so each process gets its own.

    It finds that folder when it is imported, and so do its calls. So every use takes this fixture.
    """
    folder = tmp_path_factory.getbasetemp() / "lithops"
    folder.mkdir(exist_ok=True)
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", None)
    module = pytest.importorskip("lithops", reason="needs the serverless extra")
    assert folder.samefile(module.constants.TEMP_DIR), "it was imported without this fixture"
    return module


@pytest.fixture(params=_core.supported())
def isa(request):
    before = _core.selected()
    _core.select(request.param)
    yield request.param
    _core.select(before)
