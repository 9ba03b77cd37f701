name: windows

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
  wine:
    runs-on: ubuntu-24.04
    container: debian:12 # the sources of the libraries are this release's
    timeout-minutes: 90
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends bzip2 ca-certificates git make sudo zstd
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: ./.github/actions/prepare
      - run: make test-windows
      - uses: actions/upload-artifact@v4
        with:
          name: windows
          path: |
            build/windows/bin/onebit.exe
            build/windows/bin/libonebit.dll
            build/windows/tests/*.exe

  native:
    needs: wine
    runs-on: windows-2022
    timeout-minutes: 30
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: windows
      - run: tests/os_test.exe && tests/backend_test.exe
      - name: Answer with a real model
        run: bin/onebit.exe run HuggingFaceTB/SmolLM2-135M-Instruct --temp 0 -p "What is the capital of France?" | grep Paris
