# make reproduce [PROFILE=smoke|laptop|paper] [FRESH=1]   redraw figures/ and results/
# make test                                               pytest, nbval, and papermill at smoke
# make lint                                               ruff and mypy
# make notebooks                                          refresh the committed notebooks and README
# make gpu [HOURS=8] [PROFILE=smoke] [OUT=DIR]            the GPU tests, benchmarks and paper's recipes
# make lab                                                open the notebooks in JupyterLab
# make site                                               build the website into site/
# Each builds .venv first if need be. CONDA= (empty) makes that use pip.

CONDA = $(shell command -v micromamba || command -v mamba || command -v conda || echo $$MAMBA_EXE $$CONDA_EXE | cut -d' ' -f1)
NEW_ENOUGH := -c 'import sys; sys.exit(sys.version_info < (3, 11))'
PYTHON ?= $(shell for p in python3 python3.13 python3.12 python3.11 python; do $$p $(NEW_ENOUGH) 2>/dev/null && echo $$p && break; done)
RUN := .venv/bin/python -m
READY := .venv/.ready
FRESH_FLAG := $(if $(filter 1 true yes,$(FRESH)),--fresh)

ifneq ($(filter-out 0 1 true false yes no,$(FRESH)),)
$(error FRESH must be 1 or 0, not '$(FRESH)')
endif

.PHONY: reproduce test lint notebooks gpu lab site

reproduce: $(READY)
	@$(RUN) cctlib reproduce --profile $(or $(PROFILE),laptop) $(FRESH_FLAG)

test: $(READY)
	PATH="$(CURDIR)/.venv/bin:$$PATH" PYTHONPATH="$(CURDIR)/tests/startup" OMP_NUM_THREADS=1 \
	  $(RUN) pytest tests notebooks --nbval-lax -n auto --maxprocesses 4 --dist loadgroup

lint: $(READY)
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy

notebooks: $(READY)
	@$(RUN) cctlib reproduce --update $(FRESH_FLAG)

gpu: $(READY)
	$(RUN) pytest -q -m gpu tests/training tests/app/test_on_a_gpu.py
	@$(RUN) cctpaper.gpu --profile $(or $(PROFILE),paper) $(if $(HOURS),--hours $(HOURS)) $(if $(OUT),--out "$(OUT)")

lab: $(READY)
	PATH="$(CURDIR)/.venv/bin:$$PATH" $(RUN) cctlib lab

site: $(READY)
	.venv/bin/python docs/site/build.py site

$(READY): environment.yml pyproject.toml
	@set -e; \
	if [ -n "$(CONDA)" ] && [ ! -f .venv/pyvenv.cfg ]; then \
	  echo "Building .venv from environment.yml with $(CONDA)"; \
	  if [ -x .venv/bin/python ]; then verb=update; else verb=create; fi; \
	  CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true "$(CONDA)" env $$verb -q -p "$(CURDIR)/.venv" -f environment.yml; \
	  $(RUN) pip install -q --no-deps --no-build-isolation -e .; \
	else \
	  echo "Building .venv with pip"; \
	  if [ ! -x .venv/bin/python ]; then \
	    [ -n "$(PYTHON)" ] || { echo "Found neither a conda nor Python 3.11+. Install one of them." >&2; exit 1; }; \
	    "$(PYTHON)" -m venv .venv || { rm -f .venv/bin/python .venv/pyvenv.cfg; exit 1; }; \
	  fi; \
	  $(RUN) pip install -e ".[dev]"; \
	fi
	@touch $@
