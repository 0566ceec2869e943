PYTHON ?= python3
TORCH ?= torch==2.16.0
TORCH_CPU_INDEX ?= https://download.pytorch.org/whl/cpu
PIP_INSTALL ?= $(BIN)/pip install

BIN := .venv/bin
INSTALLED := .venv/.installed
XDIST := --numprocesses 2 --dist loadfile --no-loadscope-reorder
NEW_ENOUGH := 'import sys; sys.exit(sys.version_info < (3, 15))'

.PHONY: install run test test-quick lint client-types

install: $(INSTALLED)

run: install
	$(BIN)/rapport serve $(ARGS)

test: install
	$(BIN)/pytest $(XDIST) $(ARGS)

test-quick: install
	$(BIN)/pytest $(XDIST) -m "not slow" $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

client-types: install
	$(BIN)/python -m scripts.generate_client_types

# PyPI's PyTorch for Linux is the CUDA build, of several gigabytes. Without an NVIDIA GPU, PyTorch's
# own index is offered too, and pip prefers its "+cpu" build. If that index can't be reached, pip
# soon goes on with the sources it has. --no-deps keeps every other package off that index.
$(INSTALLED): pyproject.toml | $(BIN)/pip
	@$(BIN)/python -c $(NEW_ENOUGH) 2>/dev/null || { \
		echo ".venv was made with an older Python. Delete it, and run this again." >&2; exit 1; }
	nvidia-smi -L >/dev/null 2>&1 || $(BIN)/pip install --no-deps --retries 0 --timeout 15 \
		--extra-index-url $(TORCH_CPU_INDEX) "$(TORCH)"
	$(PIP_INSTALL) "$(TORCH)" --editable ".[test,lint]"
	touch $@

$(BIN)/pip:
	@$(PYTHON) -c $(NEW_ENOUGH) 2>/dev/null || { \
		echo "Rapport needs Python 3.15 or newer, and '$(PYTHON)' is older or missing." \
			"Name another, as in: make run PYTHON=python3.15" >&2; exit 1; }
	$(PYTHON) -m venv .venv
