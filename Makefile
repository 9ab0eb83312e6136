PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Most tests are too small to gain from a second thread, so they run side by side.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist worksteal
DEMO := runs/demo
# Two minutes on 100 faces suit smaller networks than the preset's, and stronger R1.
DEMO_FLAGS := --mirror 1 --hidden 40,40,40,40 --latent-size 24 --discriminator-width 96 --gamma 0.3

.PHONY: demo test test-quick lint

demo: $(DEMO) | $(VENV)/.installed
	$(BIN)/qiren generate --network $(DEMO) --seeds 0-63 --grid --outdir $(DEMO)/samples
	$(BIN)/qiren generate --network $(DEMO) --seeds 0 --size 256 --outdir $(DEMO)/upscaled
	$(BIN)/qiren interpolate --network $(DEMO) --seeds 1,2 --size 128 --out $(DEMO)/interpolation.png
	@echo "Look at $(DEMO)/samples/grid.png, $(DEMO)/upscaled/seed0000.png and $(DEMO)/interpolation.png"

# Trained under another name, so that an interrupted demo goes on.
$(DEMO): | $(VENV)/.installed
	$(BIN)/qiren train --preset quick $(DEMO_FLAGS) --minutes 2 --outdir $@.unfinished
	mv $@.unfinished $@

test: $(VENV)/.installed-dev
	$(PYTEST)

test-quick: $(VENV)/.installed-dev
	$(PYTEST) -m "not slow"

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy qiren
	$(BIN)/mypy train.py generate.py

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml setup.py | $(BIN)/pip
	$(BIN)/pip install -e .
	touch $@

$(VENV)/.installed-dev: pyproject.toml setup.py | $(BIN)/pip
	$(BIN)/pip install -e ".[dev]"
	touch $@ $(VENV)/.installed
