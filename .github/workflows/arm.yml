name: arm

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
  native:
    runs-on: ubuntu-24.04-arm
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: ./.github/actions/prepare
      - run: scripts/setup.sh build gtest
      - run: cmake --preset test -DONEBIT_HIP=OFF && cmake --build --preset test
      - run: ctest --preset test --no-tests=error
      - name: Answer with a real model
        run: build/bin/onebit run HuggingFaceTB/SmolLM2-135M-Instruct --temp 0 -p "What is the capital of France?" | grep Paris

  emulated:
    runs-on: ubuntu-24.04
    container: debian:12 # its archive has the arm64 libraries beside the native ones
    timeout-minutes: 90
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends ca-certificates git make
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: make test-arm
