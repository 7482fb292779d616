"""`Executor` and `map_reduce` in real MPI jobs."""

import pytest
from launching import NO_SINGLE_COPY, mpiexec, program
from support import ROOT

pytestmark = pytest.mark.launches


def test_tasks_and_map_reduce_past_frozen_workers():
    assert program("tasks", 9, env=NO_SINGLE_COPY, seconds=240).stdout == "done\n"


@pytest.mark.real
def test_the_example_jobs(tmp_path):
    (tmp_path / "a").write_text("To be, or not")
    (tmp_path / "b").write_text("to be. To")
    done = mpiexec(3, ROOT / "jobs/word_count.py", "a", "b", cwd=tmp_path)
    assert done.stdout.startswith("3 to\n2 be\n1 not\n1 or\n")
    assert "99,999 records, in order" in mpiexec(4, ROOT / "jobs/sort.py", 99999).stdout


def test_tasks_refuse_an_mpi_without_threads():
    code = (
        "import mpi4py, codedla; mpi4py.rc.thread_level = 'funneled'\n"
        "codedla.run(lambda pool: codedla.Executor(pool).submit(int))"
    )
    assert "need MPI_THREAD_SERIALIZED" in mpiexec(2, "-c", code, status=None).stderr
