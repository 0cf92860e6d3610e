.PHONY: demo test lint lint-python lint-js test-python test-plugins test-services test-browser test-real bench fuzz \
	wasm-target python-tools js-tools debian-tools

# The guests are a workspace of their own, since they are built for another target.
GUESTS = cd plugins && cargo
FUZZ_SECONDS = 180
TOOLS = $(CURDIR)/target/tools
WITH_TOOLS = PATH="$(TOOLS)/python/bin:$(TOOLS)/js/node_modules/.bin:$(TOOLS)/debian/usr/bin:$(TOOLS)/debian/usr/sbin:$$PATH"
GGUF = $(TOOLS)/smollm2-135m.gguf
MYPY = MYPYPATH=plugins/kits/python mypy --strict --cache-dir target/mypy

demo: wasm-target
	cargo run --locked -- demo

test: wasm-target
	$(GUESTS) test --locked --workspace --exclude forgeguard-fuzz --exclude rust-templates
	cargo test --locked --workspace

lint: wasm-target
	rustup component add rustfmt clippy
	cargo fmt --all --check
	$(GUESTS) fmt --all --check
	$(GUESTS) clippy --locked --workspace --exclude forgeguard-fuzz --all-targets --target wasm32-wasip2 -- -D warnings
	$(GUESTS) clippy --locked --package forgeguard-fuzz --no-default-features -- -D warnings
	cargo clippy --locked --workspace --all-targets -- -D warnings

lint-python: python-tools
	$(WITH_TOOLS) ruff check .
	$(WITH_TOOLS) ruff format --check .
	$(WITH_TOOLS) $(MYPY) examples plugins/kits/python/forgeguard_plugin plugins/kits/python/roles/*.py

lint-js: js-tools
	$(WITH_TOOLS) NODE_PATH="$(TOOLS)/js/node_modules" eslint --config plugins/kits/js/lint/eslint.config.cjs .
	$(WITH_TOOLS) tsc --project plugins/kits/js/lint
	$(WITH_TOOLS) tsc --noEmit --checkJs --strict --target es2024 --module preserve --moduleDetection force host/proxy/src/dashboard/app.js

test-python: wasm-target
	cargo test --locked --workspace --tests -- --ignored python_example

test-plugins: wasm-target python-tools js-tools debian-tools
	$(WITH_TOOLS) cargo test --locked --workspace --tests -- --ignored languages::

test-services: wasm-target python-tools debian-tools
	"$(TOOLS)/python/bin/pip" install --quiet mcp==2.4.1
	$(WITH_TOOLS) cargo test --locked --workspace --tests -- --ignored mcp:: workers::

test-browser: wasm-target python-tools debian-tools
	"$(TOOLS)/python/bin/pip" install --quiet playwright==1.66.1
	$(WITH_TOOLS) cargo test --locked --workspace --tests -- --ignored dashboard::

test-real: wasm-target python-tools $(TOOLS)/llama/bin/llama-server $(GGUF)
	"$(TOOLS)/python/bin/pip" install --quiet anthropic==2.25.0 openai==3.76.1
	$(WITH_TOOLS):"$(TOOLS)/llama/bin" TEST_GGUF="$(GGUF)" cargo test --locked --workspace --tests -- --ignored real::

$(TOOLS)/llama/bin/llama-server:
	micromamba create --quiet --yes --prefix "$(TOOLS)/llama" --override-channels --channel conda-forge "llama.cpp=9222=cpu*"

$(GGUF): | python-tools
	"$(TOOLS)/python/bin/pip" install --quiet gguf huggingface_hub ml_dtypes safetensors
	"$(TOOLS)/python/bin/python" tests/real/make_gguf.py "$@"

bench: wasm-target python-tools js-tools debian-tools
	$(WITH_TOOLS) cargo bench --locked --workspace --bench replies --bench runs --bench plugins --bench protocols --bench tools

fuzz:
	plugins/.fuzz/run $(FUZZ_SECONDS)

wasm-target:
	@rustup target list --installed | grep -qx wasm32-wasip2 || rustup target add wasm32-wasip2

python-tools:
	python3 -m venv "$(TOOLS)/python"
	"$(TOOLS)/python/bin/pip" install --quiet componentize-py==0.25.1 mypy==2.5.0 ruff==0.17.8

js-tools:
	npm install --prefix "$(TOOLS)/js" --no-audit --no-fund --save-exact \
		@bytecodealliance/jco@1.42.0 @eslint/js@10.0.1 eslint@10.17.0 typescript@7.0.2

debian-tools:
	tests/install-debian-tools "$(TOOLS)/debian"
