PYTHON ?= python3
BIN := .venv/bin
BUILD_INPUTS := pyproject.toml setup.py $(wildcard _fastfit/*.pyx _fastfit/*.pxd _fastfit/*.pxi _fastfit/*.h)
TOOLS := kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd kubernetes-helm prometheus openssl

.PHONY: run test lint bench tools clean

run: .venv/.built
	$(BIN)/fastfit serve --demo

test: .venv/.built-dev tools
	$(BIN)/python -m pytest $(ARGS)

lint: .venv/.built-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PATH="$(CURDIR)/$(BIN):$$PATH" cython-lint _fastfit
	$(BIN)/lint-imports

bench: .venv/.built-dev
	$(BIN)/python -m bench $(ARGS)

# The control plane that tests/e2e runs. The stamp holds the list, so a changed list installs again.
tools:
	@if [ "$$(cat .tools/.installed 2>/dev/null)" = "$(TOOLS)" ]; then :; \
	elif command -v micromamba >/dev/null; then \
		if [ -d .tools/conda-meta ]; then verb=install; else verb=create; fi; \
		echo "Installing the test control plane into .tools"; \
		micromamba $$verb --yes --quiet --prefix "$(CURDIR)/.tools" --override-channels -c conda-forge $(TOOLS) \
		&& echo "$(TOOLS)" > .tools/.installed; \
	else \
		echo "No micromamba: end-to-end tests run only if etcd and the Kubernetes programs are on PATH."; \
		echo "To get them, install micromamba and run 'make tools'."; \
	fi

clean:
	rm -rf .venv .tools build dist *.egg-info _fastfit/*.so _fastfit/*.c

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "fastfit needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.built: $(BUILD_INPUTS) | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -e .
	@touch $@

.venv/.built-dev: $(BUILD_INPUTS) | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -e '.[dev]'
	@touch .venv/.built $@
