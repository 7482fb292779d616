"""Straggler-tolerant (coded) linear algebra for HPC clusters."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from codedla import _lazy
from codedla._errors import CodedlaError, DecodeError, RoundTimeout, WorkerError

if _TYPE_CHECKING:
    from codedla import codes
    from codedla import linalg as linalg
    from codedla import models as models
    from codedla import stragglers as stragglers
    from codedla.drivers.differences.driver import CodedDifferences
    from codedla.drivers.map.driver import CodedMap
    from codedla.drivers.mapreduce.driver import map_reduce
    from codedla.drivers.matmul.driver import matmul
    from codedla.drivers.matrix.driver import CodedMatrix
    from codedla.drivers.shuffle.driver import CodedShuffle
    from codedla.drivers.sum.driver import CodedSum
    from codedla.drivers.tasks.driver import Executor, register_joblib
    from codedla.kernels.hadamard import fwht, ifwht
    from codedla.pools.local.pool import LocalPool
    from codedla.pools.pool import Pool
    from codedla.pools.report import Report
    from codedla.pools.serverless.pool import ServerlessPool
    from codedla.pools.start import run
    from codedla.pools.team import Team

__version__ = "0.1.0"
__all__ = [
    "CodedDifferences",
    "CodedMap",
    "CodedMatrix",
    "CodedShuffle",
    "CodedSum",
    "CodedlaError",
    "DecodeError",
    "Executor",
    "LocalPool",
    "Pool",
    "Report",
    "RoundTimeout",
    "ServerlessPool",
    "Team",
    "WorkerError",
    "codes",
    "fwht",
    "ifwht",
    "map_reduce",
    "matmul",
    "register_joblib",
    "run",
]

__getattr__, __dir__ = _lazy.exports(
    globals(),
    CodedDifferences="drivers.differences.driver",
    CodedMap="drivers.map.driver",
    CodedMatrix="drivers.matrix.driver",
    CodedShuffle="drivers.shuffle.driver",
    CodedSum="drivers.sum.driver",
    Executor="drivers.tasks.driver",
    LocalPool="pools.local.pool",
    Pool="pools.pool",
    Report="pools.report",
    ServerlessPool="pools.serverless.pool",
    Team="pools.team",
    codes="codes",
    fwht="kernels.hadamard",
    ifwht="kernels.hadamard",
    linalg="linalg",
    map_reduce="drivers.mapreduce.driver",
    matmul="drivers.matmul.driver",
    models="models",
    register_joblib="drivers.tasks.driver",
    run="pools.start",
    stragglers="stragglers",
    torch="torch",
)
