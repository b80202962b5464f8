PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
# A thread for each process, since most tests keep one core busy. Many start Python, so it caches.
PYTEST := OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/pytest \
	--numprocesses auto --maxprocesses 8 --dist loadfile --no-loadscope-reorder

.PHONY: run install develop check test test-oldest fuzz lint docs default-model dashboard check-image

run: .venv/serving.stamp  ## Install what serving needs and start it, as in: make run ARGS="--port 9000"
	$(BIN)/demur serve $(ARGS)

install: .venv/training.stamp  ## Install what training needs too

develop: .venv/everything.stamp  ## Install every extra and the development tools

check: lint  ## Lint, and run the quick tests
	$(PYTEST) tests/service -m 'not slow' $(ARGS)

test: develop  ## Run every test, or some, as in: make test ARGS=tests/training
	$(PYTEST) $(ARGS)

test-oldest: develop  ## Test what reads scikit-learn's private fields on its oldest version
	$(BIN)/python -m pip install --quiet --upgrade --no-deps --target .venv/oldest 'scikit-learn==1.6.*'
	PYTHONPATH=.venv/oldest $(PYTEST) tests/training/learners/trees \
		tests/training/learners/imported/test_scikit.py tests/training/learners/imported/test_boosters.py

fuzz: develop
	$(BIN)/pytest tests/service -m hypothesis --hypothesis-profile=fuzz $(ARGS)

lint: develop .venv/pages.stamp
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	node_modules/.bin/biome check --error-on-warnings
	$(BIN)/python tests/page_types.py dist/types
	node_modules/.bin/tsc

docs: develop  ## Build the manual into dist/manual
	$(BIN)/mkdocs build

default-model: install  ## Retrain models/fashion-mnist; see models/README.md
	$(BIN)/python models/rebuild.py $(ARGS)

dashboard: develop  ## Write Grafana's dashboard from its script
	$(BIN)/python docker/grafana/dashboard.py > docker/grafana/provisioning/dashboards/demur.json

check-image:  ## Build the CPU image and ask it a question; needs root, buildah and debootstrap
	docker/check-image

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(0 if (3, 11) <= sys.version_info < (3, 15) else "Demur needs Python 3.11 to 3.14; name one with PYTHON=")'
	$(PYTHON) -m venv .venv

.venv/serving.stamp: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	@touch $@

.venv/training.stamp: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[tutorial]'
	@touch $@ .venv/serving.stamp

.venv/everything.stamp: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[tutorial,postgres,ray,dev]'
	@touch $@ .venv/training.stamp .venv/serving.stamp

.venv/pages.stamp: package.json | $(BIN)/python
	@command -v npm >/dev/null || { echo "Checking the pages' scripts needs Node.js and npm"; exit 1; }
	npm install --include=dev --no-package-lock --no-audit --no-fund
	@touch $@
