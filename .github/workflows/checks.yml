# Runs .ci/run, and the Rust tests on a Mac. The release workflow calls this one before it publishes.
name: checks

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    container:
      image: rust:1.95-bookworm
      # The tests run Hermes without a network, and fill small disks, in namespaces of their own.
      options: --privileged --init
    steps:
      - uses: actions/checkout@v5
        with:
          # The checks against the last release need its commit.
          fetch-depth: 0
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: apt-get update -qq && apt-get install -y -qq python3-venv && rustup component add clippy rustfmt
      - run: git config --global --add safe.directory "$PWD" && .ci/run

  macos:
    runs-on: macos-15
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup update stable && rustup default stable
      - run: cargo test --no-fail-fast -- --include-ignored
