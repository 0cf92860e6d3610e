.PHONY: demo test lint wasm-target

# The guests are a workspace of their own, since they are built for another target.
GUESTS = cd plugins && cargo

demo: wasm-target
	cargo run --locked -- demo

test: wasm-target
	$(GUESTS) test --locked --workspace
	cargo test --locked --workspace

lint: wasm-target
	rustup component add rustfmt clippy
	cargo fmt --all --check
	$(GUESTS) fmt --all --check
	$(GUESTS) clippy --locked --workspace --all-targets --target wasm32-wasip2 -- -D warnings
	cargo clippy --locked --workspace --all-targets -- -D warnings

wasm-target:
	@rustup target list --installed | grep -qx wasm32-wasip2 || rustup target add wasm32-wasip2
