# Builds the wheels, plain binaries and source archive, tries each wheel on its own platform, and for a tag publishes
# them once the checks have passed.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  checks:
    uses: ./.github/workflows/checks.yml

  wheel:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15-intel, target: x86_64-apple-darwin }
          - { runner: macos-15, target: aarch64-apple-darwin }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.10"
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          manylinux: "2_28"
          args: --release --out dist
      - name: Run the main job from the wheel
        working-directory: ${{ runner.temp }}
        run: |
          python -m pip install --no-index "$GITHUB_WORKSPACE"/dist/*.whl
          python "$GITHUB_WORKSPACE/examples/prune.py"
          secateur --db state.db context replay --commit full "$GITHUB_WORKSPACE/samples/coding-session.jsonl.gz"
          secateur --db state.db --yes sessions dedupe
          secateur --db state.db sessions check
      - name: Require that the tag names this version
        if: github.ref_type == 'tag'
        run: test "$(secateur --version)" = "secateur ${GITHUB_REF_NAME#v}"
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ matrix.target }}
          path: dist
      - name: Pack the wheel's program by itself
        run: |
          cp "$(command -v secateur)" .
          tar -czf secateur-${{ matrix.target }}.tar.gz secateur LICENSE
      - uses: actions/upload-artifact@v4
        with:
          name: binary-${{ matrix.target }}
          path: secateur-*.tar.gz

  source:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup update stable && rustup default stable
      - run: cargo package --workspace --locked
      - uses: PyO3/maturin-action@v1
        with:
          command: sdist
          args: --out dist
      - uses: actions/upload-artifact@v4
        with:
          name: dist-source
          path: dist

  publish:
    if: github.ref_type == 'tag'
    needs: [checks, wheel, source]
    runs-on: ubuntu-24.04
    # PyPI must know this workflow and environment as a trusted publisher.
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          pattern: dist-*
          path: dist
          merge-multiple: true
      - uses: pypa/gh-action-pypi-publish@release/v1

  publish-binaries:
    needs: publish
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          pattern: binary-*
          merge-multiple: true
      - run: sha256sum secateur-*.tar.gz > SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --notes "See CHANGELOG.md." secateur-*.tar.gz SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
