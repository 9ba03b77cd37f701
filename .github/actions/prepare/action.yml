name: prepare
description: Makes room for PyTorch, restores the compiler's and the linter's caches, and installs micromamba
runs:
  using: composite
  steps:
    - run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      shell: bash
    - uses: actions/cache@v4
      with:
        path: |
          ~/.cache/ccache
          ~/.cache/huggingface
          ~/.cache/onebit-dev/tidy
        key: ${{ github.workflow }}-${{ github.job }}-${{ github.sha }}
        restore-keys: ${{ github.workflow }}-${{ github.job }}-
    - uses: mamba-org/setup-micromamba@v2
      with:
        init-shell: none
