.PHONY: demo test lint fuzz wasm-target

# The guests are a workspace of their own, since they are built for another target.
GUESTS = cd plugins && cargo
FUZZ_SECONDS = 180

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

fuzz:
	plugins/.fuzz/run $(FUZZ_SECONDS)

wasm-target:
	@rustup target list --installed | grep -qx wasm32-wasip2 || rustup target add wasm32-wasip2
