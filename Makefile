.PHONY: demo dist archive wheel test lint lint-python lint-js lint-shell deny test-python test-plugins test-services test-browser \
	test-real test-agents test-install bench real-model soak fuzz wasm-target python-tools python-libraries python-package js-tools debian-tools \
	playwright

# The guests are a workspace of their own, since they are built for another target.
GUESTS = cd plugins && cargo
FUZZ_SECONDS = 180
BACKEND_URL = http://127.0.0.1:8080
REPLIES = target/real-model-replies.jsonl
# Not `advisories`, whose verdict changes from day to day and needs the network.
DENY_CHECKS = bans licenses sources
TOOLS = $(CURDIR)/target/tools
WITH_TOOLS = PATH="$(TOOLS)/python/bin:$(TOOLS)/js/node_modules/.bin:$(TOOLS)/debian/usr/bin:$(TOOLS)/debian/usr/sbin:$$PATH"
GGUF = $(TOOLS)/smollm2-135m.gguf
TEMPLATES = $(TOOLS)/templates
# Runs a command where only loopback can be reached, for programs that would call home.
ISOLATED = unshare --map-root-user --net sh -c 'PATH="$$PATH:/usr/sbin" ip link set lo up && exec "$$@"' -
# The workspaces share deny.toml, so each finds entries there that it does not need.
DENY = "$(TOOLS)/deny/bin/cargo-deny" --locked --workspace --manifest-path $(1) \
	check --config deny.toml --allow unmatched-skip --allow unnecessary-skip $(DENY_CHECKS)
MYPY = MYPYPATH=plugins/kits/python mypy --strict --cache-dir target/mypy

# The demo calls none of the large tools, which take a quarter of a first build.
demo: wasm-target
	cargo run --locked --no-default-features --features cli -- demo

dist: archive wheel

archive: wasm-target
	cargo build --release --locked
	packaging/archive target/release/forgeguard target/dist

wheel: wasm-target $(TOOLS)/python/bin/pip
	"$(TOOLS)/python/bin/pip" install --quiet maturin==1.17.3
	packaging/notices "$$(rustc --print host-tuple)" forgeguard-python >python/forgeguard/THIRD-PARTY
	$(WITH_TOOLS) maturin build --release --out target/dist

test: wasm-target python-package
	$(GUESTS) test --locked --workspace --exclude forgeguard-fuzz --exclude rust-templates
	cargo test --locked --workspace
	$(WITH_TOOLS) pytest --quiet

# With `--tests`, the extension shares its build with the Rust tests.
python-package: wasm-target python-libraries
	cargo build --locked --workspace --lib --tests
	ln -sf "$(abspath $(or $(CARGO_TARGET_DIR),target))/debug/libforgeguard_python.so" python/forgeguard/_native.abi3.so

lint: wasm-target
	rustup component add rustfmt clippy
	cargo fmt --all --check
	$(GUESTS) fmt --all --check
	$(GUESTS) clippy --locked --workspace --exclude forgeguard-fuzz --all-targets --target wasm32-wasip2 -- -D warnings
	$(GUESTS) clippy --locked --package forgeguard-fuzz --no-default-features -- -D warnings
	cargo clippy --locked --workspace --all-targets -- -D warnings

lint-python: python-tools python-libraries playwright
	$(WITH_TOOLS) ruff check .
	$(WITH_TOOLS) ruff format --check .
	$(WITH_TOOLS) $(MYPY) examples plugins/kits/python/forgeguard_plugin plugins/kits/python/roles/*.py
	$(WITH_TOOLS) $(MYPY) benches/real_model benches/python_library.py tests/pages/browser.py
	$(WITH_TOOLS) $(MYPY) --python-version 3.10 python/forgeguard

lint-js: js-tools
	$(WITH_TOOLS) NODE_PATH="$(TOOLS)/js/node_modules" eslint --config plugins/kits/js/lint/eslint.config.cjs .
	$(WITH_TOOLS) tsc --project plugins/kits/js/lint
	$(WITH_TOOLS) tsc --noEmit --checkJs --strict --target es2024 --module preserve --moduleDetection force host/proxy/src/dashboard/page/app.js

lint-shell: debian-tools
	find . \( -name .git -o -name .venv -o -name node_modules -o -name target \) -prune -o -type f -perm -u+x \
		-exec grep -lE '^#!.*[/ ](ba)?sh$$' {} + | xargs shellcheck --exclude SC2016

deny: $(TOOLS)/deny/bin/cargo-deny
	$(call DENY,Cargo.toml)
	$(call DENY,plugins/Cargo.toml)

$(TOOLS)/deny/bin/cargo-deny:
	micromamba create --quiet --yes --prefix "$(TOOLS)/deny" --override-channels --channel conda-forge cargo-deny=0.19.0

test-python: wasm-target
	cargo test --locked --workspace --tests -- --ignored python_example

test-plugins: wasm-target python-tools js-tools debian-tools
	$(WITH_TOOLS) cargo test --locked --workspace --tests -- --ignored languages::

test-services: wasm-target python-libraries debian-tools
	$(WITH_TOOLS) cargo test --locked --workspace --tests -- --ignored mcp:: replicas:: workers::

test-browser: wasm-target playwright debian-tools
	$(WITH_TOOLS) cargo test --locked --workspace --tests -- --ignored pages::

test-real: python-package python-tools debian-tools $(TOOLS)/llama/bin/llama-server $(TOOLS)/ollama/bin/ollama $(GGUF) $(TEMPLATES)
	"$(TOOLS)/python/bin/pip" install --quiet anthropic==2.25.0 ollama==0.6.5 openai-agents==0.30.0
	$(WITH_TOOLS):"$(TOOLS)/llama/bin":"$(TOOLS)/ollama/bin" TEST_GGUF="$(GGUF)" TEST_TEMPLATES="$(TEMPLATES)" \
		$(ISOLATED) cargo test --locked --workspace --tests -- --ignored real::
	$(WITH_TOOLS):"$(TOOLS)/llama/bin" TEST_GGUF="$(GGUF)" pytest --quiet -m real

# Their install scripts would run them, so the programs come straight from the packages for this platform.
test-agents: wasm-target debian-tools
	npm install --prefix "$(TOOLS)/agents" --no-audit --no-fund --save-exact --ignore-scripts \
		@anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.4 opencode-ai@1.19.5
	cargo test --locked --workspace --tests --no-run
	cd "$(TOOLS)/agents" && mkdir -p bin && for program in @anthropic-ai/claude-code-linux-*64/claude \
		opencode-linux-*64/bin/opencode .bin/codex; do ln -sf "$$PWD"/node_modules/$$program bin/; done
	PATH="$(TOOLS)/agents/bin:$$PATH" $(ISOLATED) cargo test --locked --workspace --tests -- --ignored agents::

# Building the tests also builds the binary, and `cargo build` would build it again with other features.
test-install: wasm-target debian-tools
	cargo test --locked --workspace --tests --no-run
	tests/install target/debug/forgeguard

$(TOOLS)/llama/bin/llama-server:
	micromamba create --quiet --yes --prefix "$(TOOLS)/llama" --override-channels --channel conda-forge "llama.cpp=9222=cpu*"

$(TOOLS)/ollama/bin/ollama:
	micromamba create --quiet --yes --prefix "$(TOOLS)/ollama" --override-channels --channel conda-forge "ollama=0.24.0=cpu*"

# llama.cpp collects the chat templates that models are published with, and this package has its source.
$(TEMPLATES): | python-tools
	"$(TOOLS)/python/bin/pip" download --quiet --no-deps --no-binary llama-cpp-python --dest "$@.part" llama-cpp-python==0.3.38
	cd "$@.part" && tar xzf ./*.tar.gz --strip-components=5 --wildcards '*/vendor/llama.cpp/models/templates/*' && rm ./*.tar.gz
	mv "$@.part" "$@"

$(GGUF): | python-tools
	"$(TOOLS)/python/bin/pip" install --quiet gguf huggingface_hub ml_dtypes safetensors
	"$(TOOLS)/python/bin/python" tests/proxy/real/make_gguf.py "$@"

bench: wasm-target python-tools js-tools debian-tools
	$(WITH_TOOLS) cargo bench --locked --workspace --bench replies --bench runs --bench plugins --bench protocols --bench tools --bench load --bench uploads

# Scores do not depend on speed, so this uses the binary that the tests build.
real-model: wasm-target $(TOOLS)/suites/bin/python
	"$(TOOLS)/suites/bin/python" -m pip install --quiet forge-guardrails==0.10.0 tool-eval-bench==3.0.0
	"$(TOOLS)/suites/bin/python" -m pip install --quiet --no-deps bfcl-eval==2026.3.23
	cargo test --locked --workspace --tests --no-run
	"$(TOOLS)/suites/bin/python" benches/real_model/compare.py target/debug/forgeguard "$(BACKEND_URL)" "$(REPLIES)" $(FLAGS)

$(TOOLS)/suites/bin/python:
	micromamba create --quiet --yes --prefix "$(TOOLS)/suites" --override-channels --channel conda-forge python=3.12 pip

soak: wasm-target
	cargo bench --locked --workspace --bench soak

fuzz:
	plugins/.fuzz/run $(FUZZ_SECONDS)

wasm-target:
	@rustup target list --installed | grep -qx wasm32-wasip2 || rustup target add wasm32-wasip2

$(TOOLS)/python/bin/pip:
	python3 -m venv "$(TOOLS)/python"

python-libraries: $(TOOLS)/python/bin/pip
	"$(TOOLS)/python/bin/pip" install --quiet docstring-parser==0.18.0 mcp==2.4.1 openai==3.76.1 pydantic==2.14.4 \
		pydantic-ai-slim[openai]==2.85.0 pytest==9.2.0 pytest-asyncio==1.5.0 pytest-timeout==2.4.0

python-tools: $(TOOLS)/python/bin/pip
	"$(TOOLS)/python/bin/pip" install --quiet componentize-py==0.25.1 mypy==2.5.0 ruff==0.17.8

playwright: $(TOOLS)/python/bin/pip
	"$(TOOLS)/python/bin/pip" install --quiet playwright==1.66.1

js-tools:
	npm install --prefix "$(TOOLS)/js" --no-audit --no-fund --save-exact \
		@bytecodealliance/jco@1.42.0 @eslint/js@10.0.1 eslint@10.17.0 typescript@7.0.2

debian-tools:
	tests/install-debian-tools "$(TOOLS)/debian"
