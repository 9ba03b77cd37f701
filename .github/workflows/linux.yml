name: linux

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ci:
    runs-on: ubuntu-24.04
    container: debian:12 # the libraries of the other systems come from its archive
    timeout-minutes: 90
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends bzip2 ca-certificates git make sudo zstd
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: ./.github/actions/prepare
      - run: bash .ci/run

  library:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: ./.github/actions/prepare
      - run: make && scripts/setup.sh pytest
      - name: Build a project of its own through FetchContent
        run: build/venv/bin/python -m pytest -m slow tests/e2e/test_linking.py

  first-run:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: make run MODEL=smollm2-135m PROMPT="What is the capital of France?" | grep Paris

  packages:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: ./.github/actions/prepare
      - run: make package CUDA=OFF
      - name: Install the .deb
        run: sudo apt-get install -y ./build/packages/onebit_*.deb && onebit doctor --gate --device cpu
      - name: Build the image
        run: |
          docker build --build-arg BASE=ubuntu:24.04 -t onebit build/packages
          docker run --rm onebit doctor --gate --device cpu
      - uses: actions/upload-artifact@v4
        with:
          name: packages
          path: build/packages

  browser:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: ./.github/actions/prepare
      - name: Let the runner's Chrome stand in for Chromium
        run: sudo ln -sf "$(command -v google-chrome)" /usr/local/bin/chromium
      - run: make test-web
