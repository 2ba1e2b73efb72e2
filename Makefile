# Every target sets up what it needs, under .tools/ and .venv/, given Python 3.11 or later.
PYTHON ?= python3
SEEDS ?= 1000
UV := .tools/uv/bin/uv
BIN := .venv/bin

.PHONY: demo test lint simulate clean

demo: .venv/.synced
	$(BIN)/nodetide demo

test: .venv/.synced
	$(BIN)/pytest -q -n auto --dist worksteal

lint: .venv/.synced
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

simulate: .venv/.synced
	$(BIN)/python -m tests.simulation --seeds $(SEEDS)

clean:
	rm -rf .venv .tools .aws-sam dist

$(UV):
	$(PYTHON) -m venv .tools/uv
	.tools/uv/bin/pip install --quiet 'uv>=0.9,<1'

.venv/.synced: pyproject.toml uv.lock | $(UV)
	$(UV) sync --quiet --frozen --python .tools/uv/bin/python
	touch $@
