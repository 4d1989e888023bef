PYTHON ?= python3
BIN := .venv/bin
LOWEST := .venv/lowest
# pip takes the versions of what it installs, and of what it builds with, from the lock.
LOCKED := PIP_CONSTRAINT=constraints.txt PIP_BUILD_CONSTRAINT=constraints.txt
BUILD_INPUTS := constraints.txt pyproject.toml setup.py $(wildcard _fastfit/*.pyx _fastfit/*.pxd _fastfit/*.pxi _fastfit/*.h)
TOOLS := kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd kubernetes-helm prometheus openssl
# Two files at a time, since an end-to-end test mostly waits. Each process has a control plane of its own.
PYTEST := -m pytest -p no:benchmark -n 2 --dist loadfile
OLDEST_KUBERNETES := kubernetes-server=1.30.3

.PHONY: run test test-full test-lowest test-plugin lock chaos fuzz lint bench bench-oldest screenshot manifests tools promtool oldest-tools clean

run: .venv/.built
	$(BIN)/fastfit serve --demo

test: .venv/.built-dev tools promtool
	$(BIN)/python $(PYTEST) $(ARGS)

# Adds the slow suites, and runs again on the oldest libraries and the oldest Kubernetes that fastfit supports.
test-full: .venv/.built-dev tools promtool oldest-tools test-lowest
	$(BIN)/python $(PYTEST) --slow $(ARGS)
	E2E_TOOLS=.tools/oldest/bin $(BIN)/python $(PYTEST) tests/e2e $(ARGS)

# Old libraries call what their own newer dependencies have deprecated, which is no fault of fastfit's.
test-lowest: $(LOWEST)/.built tools promtool
	$(LOWEST)/bin/python $(PYTEST) --ignore tests/e2e -W ignore::DeprecationWarning $(ARGS)

# Keeps the versions that still suit pyproject.toml. For the newest: make lock ARGS=--upgrade
lock: | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check uv
	$(BIN)/uv pip compile --quiet pyproject.toml --extra dev --universal --python-version 3.11 \
		--no-annotate --custom-compile-command 'make lock' --output-file constraints.txt $(ARGS)

# Runs a real HAMi device plugin on mock cards: make test-plugin PLUGIN=/path/to/nvidia-device-plugin
test-plugin: .venv/.built-dev tools
	@test -f "$(PLUGIN)" || { echo "Set PLUGIN to the path of HAMi's nvidia-device-plugin program."; exit 2; }
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev,plugin-tests]'
	$(BIN)/python -m pytest tests/real_plugin --plugin="$(PLUGIN)" $(ARGS)

# Another run: make chaos SEED=7
chaos: .venv/.built-dev tools
	CHAOS_SEED=$(or $(SEED),1) $(BIN)/python -m pytest --slow -s tests/chaos tests/e2e/test_chaos.py tests/e2e/test_chaos_promises.py -k long $(ARGS)

fuzz: .venv/.built-dev
	$(BIN)/python -m tests.kernel.fuzz $(ARGS)

screenshot: .venv/.built-dev
	$(BIN)/python -m tests.page.screenshot docs/page.png

# The chart's defaults as plain YAML.
manifests: .venv/.built-dev tools
	$(BIN)/python -m tests.chart.helm > manifests/fastfit.yaml

lint: .venv/.built-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PATH="$(CURDIR)/$(BIN):$$PATH" cython-lint _fastfit
	$(BIN)/lint-imports

bench: .venv/.built-dev tools
	$(BIN)/python -m bench $(ARGS)

# In the oldest Kubernetes, only a node lock wakes the waiting pods.
bench-oldest: .venv/.built-dev oldest-tools
	E2E_TOOLS=.tools/oldest/bin $(BIN)/python -m bench bench/test_waiting_pods.py -k "past_waiting and shared" \
		--figures .benchmarks/oldest.json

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

oldest-tools: tools
	@test -x .tools/oldest/bin/kube-apiserver || micromamba create --yes --quiet \
		--prefix "$(CURDIR)/.tools/oldest" --override-channels -c conda-forge $(OLDEST_KUBERNETES)

# conda-forge's Prometheus lacks promtool. Debian's is unpacked, not installed.
promtool: tools
	@test -x .tools/bin/promtool || command -v promtool >/dev/null || ( \
		folder=$$(mktemp -d) && trap 'rm -rf "$$folder"' EXIT && cd "$$folder" \
		&& { apt-get download -qq promtool || apt-get download -qq prometheus; } 2>/dev/null \
		&& dpkg -x ./*.deb . && install -D usr/bin/promtool "$(CURDIR)/.tools/bin/promtool" \
	) || echo "No promtool: the alert rules are tested only if it is on PATH."

clean:
	rm -rf .venv .tools build dist *.egg-info _fastfit/*.so _fastfit/*.c

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "fastfit needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.built: $(BUILD_INPUTS) | $(BIN)/pip
	$(LOCKED) $(BIN)/pip install --quiet --disable-pip-version-check -e .
	@$(LOCKED) $(BIN)/pip install --quiet --disable-pip-version-check cel-expr-python 2>/dev/null \
		|| echo "No cel-expr-python for this platform: the selectors of DRA claims will not be evaluated."
	@touch $@

.venv/.built-dev: $(BUILD_INPUTS) | $(BIN)/pip
	$(LOCKED) $(BIN)/pip install --quiet --disable-pip-version-check -e '.[dev]'
	@touch .venv/.built $@

# Each `>=` among the dependencies becomes `==`.
$(LOWEST)/.built: $(BUILD_INPUTS) | $(BIN)/pip
	$(BIN)/python -m venv --clear $(LOWEST)
	$(BIN)/python -c 'import tomllib; p = tomllib.load(open("pyproject.toml", "rb"))["project"]; print(*p["dependencies"], *p["optional-dependencies"]["dra"], sep="\n")' \
		| sed 's/>=/==/' > $(LOWEST)/floors.txt
	$(LOWEST)/bin/pip install --quiet --disable-pip-version-check -r $(LOWEST)/floors.txt -e '.[dev]'
	@touch $@
