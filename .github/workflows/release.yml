name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          # The binary needs a glibc as new as the one that it was built with.
          - { name: linux-x86_64, runner: ubuntu-24.04, container: "rust:1.95-bookworm" }
          - { name: linux-arm64, runner: ubuntu-24.04-arm, container: "rust:1.95-bookworm" }
          - { name: macos-arm64, runner: macos-15, container: "" }
    name: ${{ matrix.name }}
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    timeout-minutes: 150
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - if: runner.os == 'Linux'
        run: apt-get update && apt-get install --yes --no-install-recommends jq python3-venv
      - if: runner.os == 'macOS'
        run: brew install coreutils gnu-tar jq && rustup default 1.95
      - run: make dist
      - name: Check that the tag names this version
        run: test "$GITHUB_REF_NAME" = "v$(target/release/forgeguard --version)"
      - if: runner.os == 'Linux'
        run: tests/install target/release/forgeguard
      - name: Try the archive
        run: sh packaging/install.sh --prefix /tmp/archive target/dist/*.tar.gz && /tmp/archive/bin/forgeguard demo
      - name: Try the wheel
        run: python3 -m venv /tmp/wheel && /tmp/wheel/bin/pip install target/dist/*.whl && /tmp/wheel/bin/forgeguard demo
      - run: cp packaging/install.sh target/dist
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.name }}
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
          merge-multiple: true
          path: dist
      - run: gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
