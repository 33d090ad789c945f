name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # tests/release runs the previous release from the history
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      # These runners lack the data that .ci/run provides, so the tests that need it may skip.
      - run: CI='' python tests/run.py
        shell: bash
        env:
          PIP_CONSTRAINT: .ci/constraints.txt
