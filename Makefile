PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable
PYTEST := $(BIN)/pytest --numprocesses auto --dist loadfile

.PHONY: run test test-all test-dagster lint docs ui demo bench

run: .venv/core  ## Run the reference pipeline and print its report
	@$(BIN)/etl run orders-enriched-daily

test: .venv/dev  ## Run the quick tests, which need nothing but Python
	$(PYTEST) -m "not slow" $(ARGS)

test-all: test  ## Then those with servers, browsers, kills, many runs and the docs' examples; a missing program skips its tests
	$(PYTEST) -m slow $(ARGS)

DAGSTER_RELEASES := 1.13.0 1.13.33
DAGSTER_TESTS := $(addprefix tests/orchestration/test_,assets.py job.py project.py)

test-dagster: $(DAGSTER_RELEASES:%=.venv/dagster-%/installed)  ## Test jobs and assets on the lowest and highest Dagster
	for release in $(DAGSTER_RELEASES); do \
	  .venv/dagster-$$release/bin/pytest $(DAGSTER_TESTS) -k "not component" || exit; \
	done

lint: .venv/dev  ## Check style, types, layers and the plans' versions
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/etl check

docs: .venv/dev  ## Write docs/api.md from the docstrings
	$(BIN)/python docs/api_reference.py

ui: .venv/core  ## Serve the Dagster UI on port 3000, with its runs in .dagster
	@mkdir -p .dagster && cp dagster.yaml .dagster/
	@(sleep 10 && $(BIN)/python -m webbrowser -t http://127.0.0.1:$(or $(PORT),3000)) >/dev/null 2>&1 &
	DAGSTER_HOME="$(CURDIR)/.dagster" PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/dagster dev --port $(or $(PORT),3000)

demo: .venv/portal  ## Serve the portal with sample deliveries
	$(BIN)/etl serve --demo

bench: .venv/dev .venv/peers/installed  ## Measure, and rewrite the tables in docs/benchmarks.md
	$(BIN)/python -m benchmarks $(ONLY) $(ARGS)

.venv/pyvenv.cfg:
	@$(PYTHON) -m venv .venv

.venv/core: EXTRAS :=
.venv/portal: EXTRAS := [portal]
.venv/dev: EXTRAS := [all,dev]
.venv/core .venv/portal .venv/dev: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	@echo "Installing into .venv" >&2
	@$(INSTALL) ".$(EXTRAS)" >&2
	@$(BIN)/python -m compileall -q etl_defs
	@touch $@

.venv/peers/installed: benchmarks/peers/requirements.txt | .venv/pyvenv.cfg
	$(PYTHON) -m venv .venv/peers
	.venv/peers/bin/python -m pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@

# Dagster chooses its own dependencies here, and ours keep their pins.
.venv/dagster-%/installed: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	$(PYTHON) -m venv $(@D)
	grep -E '^(duckdb|pandera|pyarrow|pydantic|pytest|sqlglot)==' constraints.txt > $(@D)/constraints.txt
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --constraint $(@D)/constraints.txt \
	  --editable . dagster==$* dagster-webserver==$* pytest
	@touch $@
