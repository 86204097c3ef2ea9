PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: serve test lint wheel

serve: $(READY)
	$(BIN)/skelter serve $(ARGS)

test: $(READY)
	$(BIN)/pytest $(ARGS)

# mypy needs the checkout under the name that it is imported by.
lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	link=$$(mktemp -d) && trap 'rm -r "$$link"' EXIT && ln -s "$(CURDIR)" "$$link/skelter" && cd "$$link" && \
		"$(CURDIR)/$(BIN)/mypy" --config-file skelter/pyproject.toml --cache-dir "$(CURDIR)/.mypy_cache" skelter

wheel: $(READY)
	rm -rf build dist
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir dist .

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
