PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: run install test fuzz lint default-model dashboard check-image

run: .venv/serving.stamp  ## Install what serving needs and start it, as in: make run ARGS="--port 9000"
	$(BIN)/demur serve $(ARGS)

install: .venv/everything.stamp  ## Install training and the development tools too

test: install
	$(BIN)/pytest $(ARGS)

fuzz: install
	$(BIN)/pytest tests/service -m hypothesis --hypothesis-profile=fuzz $(ARGS)

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

default-model: install  ## Retrain models/fashion-mnist; see models/README.md
	$(BIN)/python models/rebuild.py $(ARGS)

dashboard: install  ## Write Grafana's dashboard from its script
	$(BIN)/python docker/grafana/dashboard.py > docker/grafana/provisioning/dashboards/demur.json

check-image:  ## Build the CPU image and ask it a question; needs root, buildah and debootstrap
	docker/check-image

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "Demur needs Python 3.11 or newer; name one with PYTHON=")'
	$(PYTHON) -m venv .venv

.venv/serving.stamp: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	@touch $@

.venv/everything.stamp: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[train,postgres,ray,dev]'
	@touch $@ .venv/serving.stamp
