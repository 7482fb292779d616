"""The compiled extensions. Everything else is in pyproject.toml."""

from glob import glob

from Cython.Build import cythonize
from setuptools import Extension, setup

kernels = Extension(
    "codedla.kernels._core",
    ["codedla/kernels/_core.pyx", *sorted(glob("csrc/*.c"))],
    depends=sorted(glob("csrc/**/*.h", recursive=True)),
    include_dirs=["csrc"],
    libraries=["m", "pthread"],
    extra_compile_args=["-std=gnu11", "-O3", "-g0", "-ffp-contract=fast"],
)
exit_hook = Extension("codedla.pools.mpi.exit._last", ["codedla/pools/mpi/exit/_last.pyx"])

setup(ext_modules=cythonize([kernels, exit_hook], build_dir="build"))
