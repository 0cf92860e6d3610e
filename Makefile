.PHONY: demo test lint lint-python test-python fuzz wasm-target

# The guests are a workspace of their own, since they are built for another target.
GUESTS = cd plugins && cargo
FUZZ_SECONDS = 180
PYTHON_TOOLS = target/python

demo: wasm-target
	cargo run --locked -- demo

test: wasm-target
	$(GUESTS) test --locked --workspace --exclude forgeguard-fuzz
	cargo test --locked --workspace

lint: wasm-target
	rustup component add rustfmt clippy
	cargo fmt --all --check
	$(GUESTS) fmt --all --check
	$(GUESTS) clippy --locked --workspace --exclude forgeguard-fuzz --all-targets --target wasm32-wasip2 -- -D warnings
	$(GUESTS) clippy --locked --package forgeguard-fuzz --no-default-features -- -D warnings
	cargo clippy --locked --workspace --all-targets -- -D warnings

lint-python:
	python3 -m venv $(PYTHON_TOOLS)
	$(PYTHON_TOOLS)/bin/pip install --quiet mypy==2.5.0 ruff==0.17.8
	$(PYTHON_TOOLS)/bin/ruff check .
	$(PYTHON_TOOLS)/bin/ruff format --check .
	$(PYTHON_TOOLS)/bin/mypy --strict --cache-dir target/mypy examples

test-python: wasm-target
	cargo test --locked --workspace --tests -- --ignored python

fuzz:
	plugins/.fuzz/run $(FUZZ_SECONDS)

wasm-target:
	@rustup target list --installed | grep -qx wasm32-wasip2 || rustup target add wasm32-wasip2
