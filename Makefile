# A thin layer over virtual environments and pip. CONTRIBUTING.md describes each target.

PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
NEWEST_PYTHON := 3.15
GOOGLE_SCANN_PYTHON := 3.13
COMPILERS ?= cc

BIN := .venv/bin
PIP_INSTALL := pip install --no-compile
PYTEST := pytest --numprocesses=auto --maxprocesses=4
C_FILES = $(shell find extension tests bench -name '*.[ch]')
FOR_EACH_SOURCE = find extension -name '*.c' | xargs -n 1 -P "$$(nproc)"

.PHONY: demo test test-newest-python test-verbs soak bench lint format venv clean
.DELETE_ON_ERROR:

demo: venv
	$(BIN)/pgsieve demo $(ARGS)

test: .venv/installed-test
	$(BIN)/$(PYTEST) $(ARGS)

# The package as pip installs it for a user, and not the clone's copy.
test-newest-python: export PGSIEVE_OBJECT_CACHE ?= $(CURDIR)/build/objects
test-newest-python: .venv-$(NEWEST_PYTHON)/created
	$(<D)/bin/$(PIP_INSTALL) --only-binary=:all: '.[test-client]'
	$(<D)/bin/pgsieve demo
	$(<D)/bin/$(PYTEST) --override-ini=pythonpath=. $(ARGS) \
	    tests/client/test_search.py tests/client/test_sharing.py tests/client/test_values.py

# SOAK is `full`, or the seconds that each test runs for. tests/support/soak.py adds up the runs.
SOAK ?= full
SEED ?= 1
soak: .venv/installed-test
	PGSIEVE_SOAK=$(SOAK) PGSIEVE_SEED=$(SEED) $(BIN)/pytest -m soak $(ARGS)
	$(BIN)/python -m tests.support.soak

test-verbs: venv
	$(BIN)/python -m tests.rdma.soft_roce

bench: .venv/installed-bench .venv-$(GOOGLE_SCANN_PYTHON)/installed-scann
	PGSIEVE_SCANN_PYTHON=.venv-$(GOOGLE_SCANN_PYTHON)/bin/python $(BIN)/python -m bench $(ARGS)

lint: .venv/installed-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(C_FILES)
	mkdir -p build && $(BIN)/python -m pgsieve.build > build/compile_flags.txt
	for compiler in $(COMPILERS); do \
	    $(FOR_EACH_SOURCE) $$compiler @build/compile_flags.txt -g0 -Werror -S -o /dev/null || exit; \
	done
	$(FOR_EACH_SOURCE) $(BIN)/clang-tidy --quiet -p build

format: .venv/installed-lint
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(C_FILES)

venv: .venv/installed

clean:
	rm -rf .venv .venv-* build dist pyclient/*.egg-info

# Makes the target's folder a virtual environment of the interpreter $1. Where there is none, it
# takes version $2 from conda-forge. It leaves the clone to run python3, which pyenv would refuse
# here for the lack of .python-version's.
define create_venv
rm -rf $(@D)
$1 -m venv $(@D) 2>/dev/null || { \
    echo "Downloading Python $2, once ..." && venv="$$PWD/$(@D)" && rm -rf "$$venv" \
    && (cd / && python3 -m venv "$$venv/download") \
    && "$$venv/download/bin/python" -m $(PIP_INSTALL) --quiet py-rattler \
    && "$$venv/download/bin/python" -P pyclient/pgsieve/build/conda_install.py \
        "$${PGSIEVE_CHANNEL:-conda-forge}" "$$venv/python" "$$venv/download" python=$2 \
    && rm -rf "$$venv/download" && "$$venv/python/bin/python" -m venv "$$venv"; }
touch $@
endef

.venv/created: .python-version
	$(call create_venv,$(PYTHON),$(PYTHON_VERSION))

.PRECIOUS: .venv-%/created
.venv-%/created:
	$(call create_venv,python$*,$*)

.venv/installed: pyproject.toml .venv/created
	$(BIN)/$(PIP_INSTALL) --editable .
	touch $@

.venv/installed-%: pyproject.toml .venv/created
	$(BIN)/$(PIP_INSTALL) --editable '.[$*]'
	touch $@ .venv/installed

.venv-%/installed-scann: .venv-%/created
	$(@D)/bin/$(PIP_INSTALL) scann
	touch $@
