FINDS_PYTORCH3D := -c "import torch, pytorch3d._C" 2>/dev/null
# Without a PyTorch3D of the user's own, take the newest Python that the prebuilt one serves.
PYTHON ?= $(shell python3 $(FINDS_PYTORCH3D) && echo python3 || echo python$$(cat .python-version))
BIN := .venv/bin

.PHONY: demo test bench lint docs

demo: .venv/has-viewer
	$(BIN)/python examples/demo.py $(ARGS)

test: .venv/has-test
	$(BIN)/python -m pytest $(ARGS)

bench: .venv/has-bench
	$(BIN)/python -m tests.benchmarks $(ARGS)

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/has-dev
	$(BIN)/mkdocs build --strict

# If $(PYTHON) has a working PyTorch3D, .venv borrows its packages and installs no other torch.
.venv/has-torch:
	$(PYTHON) -m venv .venv
	if $(PYTHON) $(FINDS_PYTORCH3D); then \
		$(PYTHON) -c "import site; [print(f'import site; site.addsitedir({path!r})') for path in site.getsitepackages() + [site.getusersitepackages()]]" \
			> "$$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')/own-torch.pth"; \
	else \
		$(BIN)/python -m pip install -e ".[prebuilt]"; \
	fi
	$(BIN)/python -c "from importlib.metadata import version; print('torch==' + version('torch'))" > .venv/torch.txt
	touch $@

# The constraint stops any other package from bringing a torch that PyTorch3D was not built for.
.PRECIOUS: .venv/has-%
.venv/has-%: pyproject.toml | .venv/has-torch
	$(BIN)/python -m pip install --constraint .venv/torch.txt -e ".[$*]"
	touch $@
