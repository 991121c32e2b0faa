PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test lint benchmark reference

# The build of torch: `auto` is for your GPU's driver, or for the CPU if you have none. `cpu` is
# always that. `pip` is the one that pip would take, which on Linux has about 3 GB of CUDA libraries.
TORCH ?= auto
# mjlab declares Python up to 3.13, and runs on 3.14. Unlike pip, uv ignores such an upper bound.
INSTALL := $(BIN)/uv pip install --python $(BIN)/python -c constraints.txt

.venv/installed: pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv .venv
	$(BIN)/pip install uv
ifneq ($(TORCH),pip)
	$(INSTALL) --torch-backend $(TORCH) torch torchvision \
		|| echo "PyTorch's own index can't be reached, so the usual build is taken."
endif
	$(INSTALL) -e ".[dev,ray]"
	touch $@

demo: .venv/installed
	$(BIN)/rss run examples/car_demo.toml

test: lint
	$(BIN)/pytest -n 2 --dist loadgroup

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/rss compile manifests --out generated/rss_generated --check --strict

benchmark: .venv/installed
	$(BIN)/python -m benchmarks.speed

reference: .venv/installed
	$(BIN)/rss compile manifests --out generated/rss_generated
	$(BIN)/python docs/make_reference.py
