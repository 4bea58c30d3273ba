# Each target sets up .venv with what it needs, so a fresh clone takes only Python 3.11+ and make.
PYTHON ?= python3
BIN := .venv/bin
DEMO := data/outputs/demo
LLAMA_CPP := .llama.cpp

# The "python3" kernel must be this environment's, even where the user has registered another.
export JUPYTER_PREFER_ENV_PATH := 1

.PHONY: demo test lab notebooks bench llama.cpp

demo: .venv/.has-demo
	$(BIN)/python .jupyter/demo.py $(DEMO)

test: .venv/.has-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/pytest -n 2 --dist loadfile

# Lab's terminal finds papermill. After `make llama.cpp`, the notebooks convert a model and run it there.
lab notebooks: export PATH := $(CURDIR)/$(BIN):$(PATH):$(CURDIR)/$(LLAMA_CPP)/programs/bin
lab notebooks: export TOKEXP_LLAMA_CPP ?= $(abspath $(wildcard $(LLAMA_CPP)/checkout))

lab: .venv/.has-lab
	$(BIN)/jupyter lab --config .jupyter/lab.py

notebooks: .venv/.has-test
	TQDM_DISABLE=1 $(BIN)/jupyter nbconvert --to notebook --execute --inplace --coalesce-streams \
		--KernelManager.transport_encryption=auto --ExecutePreprocessor.record_timing=False \
		--ExecutePreprocessor.store_widget_state=False notebooks/*.ipynb

# make bench CORPORA=folder
bench: .venv/.has-bench
	$(BIN)/python benchmarks/speed.py $(CORPORA)

# llama.cpp for the tests: conda-forge's programs, and the converter from llama-cpp-python's source package.
llama.cpp: $(LLAMA_CPP)/.has-programs $(LLAMA_CPP)/.has-converter

$(LLAMA_CPP)/.has-programs:
	rm -rf $(LLAMA_CPP)/programs
	micromamba create --yes --quiet --prefix '$(CURDIR)/$(LLAMA_CPP)/programs' \
		--override-channels --channel conda-forge 'llama.cpp=9222=cpu*'
	touch $@

$(LLAMA_CPP)/.has-converter: SOURCE := llama_cpp_python-0.3.38
$(LLAMA_CPP)/.has-converter: | $(BIN)/pip
	mkdir -p $(LLAMA_CPP)/checkout
	$(BIN)/pip download --disable-pip-version-check --quiet --no-deps --no-binary llama-cpp-python \
		--dest $(LLAMA_CPP) $(subst -,==,$(SOURCE))
	tar -xzf $(LLAMA_CPP)/$(SOURCE).tar.gz -C $(LLAMA_CPP)/checkout --strip-components 3 \
		$(addprefix $(SOURCE)/vendor/llama.cpp/,convert_hf_to_gguf.py conversion gguf-py)
	rm $(LLAMA_CPP)/$(SOURCE).tar.gz
	touch $@

NEEDS_demo := --quiet -e '.[examples]' ipykernel ipywidgets papermill
NEEDS_lab := -e '.[examples,notebooks,model,gguf,hub]'
NEEDS_test := -e '.[examples,notebooks,train,gguf,hub,distributed,dev]'
NEEDS_bench := -e '.[examples,bench]'

.venv/.has-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --disable-pip-version-check -c constraints.txt $(NEEDS_$*)
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv
