import os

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


@pytest.fixture(params=_core.supported())
def isa(request):
    before = _core.selected()
    _core.select(request.param)
    yield request.param
    _core.select(before)
