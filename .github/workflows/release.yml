name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 150
    # The binary needs a glibc as new as the one that it was built with.
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: apt-get update && apt-get install --yes --no-install-recommends jq python3-venv
      - run: make dist
      - name: Check that the tag names this version
        run: test "$GITHUB_REF_NAME" = "v$(target/release/forgeguard --version)"
      - run: tests/install target/release/forgeguard
      - run: make wheel
      - name: Try the wheel
        run: python3 -m venv /tmp/wheel && /tmp/wheel/bin/pip install target/dist/*.whl && /tmp/wheel/bin/forgeguard demo
      - run: cp packaging/install.sh target/dist
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: target/dist
          if-no-files-found: error

  publish:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: dist
          path: dist
      - run: gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
