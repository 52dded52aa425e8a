PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
VENV ?= .venv
BIN := $(VENV)/bin
UV_VENV := $(CURDIR)/build/uv
INSTALL := $(BIN)/python -m pip install --quiet --only-binary :all: --constraint constraints.txt --editable

.PHONY: demo test lint lint-python lint-web tables check-python-version
.DELETE_ON_ERROR:

demo: $(VENV)/.has-mien
	$(BIN)/mien demo --draw mien-demo

test: $(VENV)/.has-test
	$(BIN)/pytest $(ARGS)

lint: lint-python lint-web

lint-python: $(VENV)/.has-lint $(VENV)/.has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

lint-web: node_modules/.installed
	npm run --silent lint

node_modules/.installed: package.json
	npm install --engine-strict --no-audit --no-fund
	touch $@

# Without $(PYTHON), uv downloads the interpreter. Without uv, python3 installs it; python3 runs outside the checkout,
# because pyenv rejects a .python-version that it does not have.
$(BIN)/pip:
	@if $(PYTHON) -c "import ensurepip" 2>/dev/null; then \
	  $(PYTHON) -m venv $(VENV); \
	else \
	  echo "$(PYTHON) with venv was not found; getting Python $(PYTHON_VERSION) through uv."; \
	  export PATH="$$PATH:$(UV_VENV)/bin"; \
	  command -v uv >/dev/null || (cd / && python3 -m venv "$(UV_VENV)" && "$(UV_VENV)/bin/python" -m pip install --quiet uv) && \
	  uv venv --quiet --seed --allow-existing --python $(PYTHON_VERSION) $(VENV); \
	fi

check-python-version: | $(BIN)/pip
	@$(BIN)/python --version | grep -qF "Python $(PYTHON_VERSION)." || \
	  { echo "$(VENV) does not have Python $(PYTHON_VERSION); delete it and run make again." >&2; exit 1; }

$(VENV)/.has-mien: pyproject.toml constraints.txt | check-python-version
	$(INSTALL) .
	touch $@

$(VENV)/.has-%: pyproject.toml constraints.txt | check-python-version
	$(INSTALL) '.[$*,postgres]'
	touch $@

# Remakes what is fitted to the weights; docs/model-card.md says how to get the shards.
MIEN_DATA ?= ../shared
MESH := $(MIEN_DATA)/data/meshes/ict-face.npz
tables: $(VENV)/.has-training
	$(BIN)/python -m training.composites $(SHARDS) $(MESH)
	$(BIN)/python -m training.calibrate $(SHARDS) $(MESH)
	$(BIN)/python -m training.restoration $(FAIRFACE)
