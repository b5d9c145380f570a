# Each target sets up what it needs in .venv. EXTRAS=cuda adds CUDA's compiler without a GPU.
# EXTRAS=peers adds Taichi, Warp, dask-image and pyopencl's templates to the benchmarks, and
# EXTRAS=libraries adds PyTorch and JAX. On a GPU, also install CuPy and JAX's CUDA plugin for your driver.
PYTHON ?= python3
BIN := .venv/bin

# CUDA 13 needs driver 580 and compute capability 7.5. Without a driver this is empty.
EXTRAS ?= $(shell nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader \
	2>/dev/null | awk -F, '$$1 + 0 > 0 { print ($$1 + 0 >= 580 && $$2 + 0 >= 7.5 ? "cuda" : "cuda12"); exit }')
WITH := $(subst $() ,,$(addprefix +,$(EXTRAS)))
COMMA := ,

# Through the environment, so that no shell reads the name of a file.
override IMAGE := $(value IMAGE)
export IMAGE

.PHONY: demo test lint bench
.PRECIOUS: .venv/installed-%

demo: .venv/installed-demo$(WITH)
	@$(BIN)/python examples/photo.py $${IMAGE:+-- "$$IMAGE"}

test: .venv/installed-dev$(WITH)
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 8 --dist worksteal

lint: .venv/installed-dev$(WITH)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-demo+dask+zarr$(WITH)
	$(BIN)/python -m benchmarks

.venv/installed-%: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit("hetero needs Python 3.11 or later: set PYTHON=." if sys.version_info < (3, 11) else 0)'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$(subst +,$(COMMA),$*)]'
	@touch $@
