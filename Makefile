DEVICE ?= cpu
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test test-unit cluster-test bench lint reference pins

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt .python-version
	sh cluster/create_venv.sh
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[cluster,dev]'
	touch $@

demo: install
	$(BIN)/python -m orchestrator.sweep sweeps/quickstart.yaml

test: install
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

test-unit: install
	$(BIN)/python -m pytest --numprocesses 2 --ignore tests/integration --ignore tests/cluster -m "not slow"

# A real `ray up` of three machines made of namespaces. Needs root, iproute2, sshd and rsync.
cluster-test: install
	unshare --net --mount --pid --fork --mount-proc --kill-child \
		$(BIN)/python -m pytest tests/cluster/real_ray_up.py

bench: install
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[bench]'
	$(BIN)/python -m benchmarks --device $(DEVICE)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

reference: install
	$(BIN)/python -m orchestrator.config.reference > docs/keys.md

pins:
	$(BIN)/python -m pip freeze --exclude-editable > constraints.txt
