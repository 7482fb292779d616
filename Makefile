# `make demo` and `make test` need only Python, a C compiler and make.
# For Open MPI: make test MPI=openmpi VENV=.venv-openmpi
PYTHON ?= python3
VENV ?= .venv
MPI ?= mpich
JOBS ?= 2
BIN = $(VENV)/bin
SOURCES = pyproject.toml setup.py $(wildcard csrc/*.[ch] csrc/*/*.h codedla/*/*.pyx codedla/*/*/*/*.pyx)
LIMIT = $(if $(shell command -v timeout),timeout 120)
ROOMY = OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 \
	PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe

# Without cached bytecode, every rank of every test would compile its imports afresh.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint docs sanitize package bench clean

demo: $(VENV)/.built
	$(ROOMY) $(LIMIT) $(BIN)/mpiexec -n 9 $(BIN)/codedla demo

test: $(VENV)/.test
	$(BIN)/python -m pytest --numprocesses $(JOBS) --dist worksteal $(PYTEST_ARGS)

lint: $(VENV)/.lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(CC) -std=gnu11 -fsyntax-only -Wall -Wextra -Werror csrc/*.c

docs: $(VENV)/.docs
	$(BIN)/mkdocs build

sanitize: $(VENV)/.test
	.ci/sanitize $(BIN)/python

package:
	.ci/package $(PYTHON)

bench: $(VENV)/.bench
	$(BIN)/python benchmarks/run.py $(NAMES)

clean:
	rm -rf build $(VENV)
	find codedla -name "*.so" -delete

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.built: $(SOURCES) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[$(MPI)]'
	touch $@

# An extra's requirements alone, so that the extensions are not built again.
$(VENV)/.test $(VENV)/.bench $(VENV)/.lint $(VENV)/.docs $(VENV)/.serverless: $(VENV)/.%: $(VENV)/.built
	$(BIN)/python -c 'import importlib.metadata as m; \
		print(*(r.split(";")[0] for r in m.requires("codedla") if "\"$*\"" in r), sep="\n")' > $@.txt
	$(BIN)/python -m pip install --quiet --no-compile --requirement $@.txt
	touch $@
