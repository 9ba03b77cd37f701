name: macos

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
    runs-on: macos-14
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: >-
          brew install boost cli11 cmark-gfm fmt gmime googletest gumbo-parser icu4c jpeg-turbo libedit libexif libpng llvm
          minizip ninja nlohmann-json openssl pcre2 pkgconf pugixml sqlite utf8proc webp xxhash
      - run: npm install --prefix "$RUNNER_TEMP" marked@4.2.3 katex@0.16.10 @highlightjs/cdn-assets@11.9.0 dompurify@3.0.9
      - name: Configure with LLVM's libc++, which has std::jthread
        run: |
          llvm=$(brew --prefix llvm)
          LDFLAGS="-L$llvm/lib/c++ -L$llvm/lib/unwind -lunwind" CXX="$llvm/bin/clang++" \
            PKG_CONFIG_PATH="$(brew --prefix libedit)/lib/pkgconfig:$(brew --prefix sqlite)/lib/pkgconfig:$(brew --prefix icu4c)/lib/pkgconfig" \
            cmake --preset test -DONEBIT_HIP=OFF -DONEBIT_WERROR=OFF \
            -DONEBIT_MARKED="$RUNNER_TEMP/node_modules/marked/marked.min.js" \
            -DONEBIT_KATEX="$RUNNER_TEMP/node_modules/katex/dist/katex.min.js" \
            -DONEBIT_HIGHLIGHT="$RUNNER_TEMP/node_modules/@highlightjs/cdn-assets/highlight.min.js" \
            -DONEBIT_DOMPURIFY="$RUNNER_TEMP/node_modules/dompurify/dist/purify.min.js"
      - run: cmake --build --preset test
      - run: ctest --preset test --no-tests=error
      - name: Answer with a real model
        run: build/bin/onebit run HuggingFaceTB/SmolLM2-135M-Instruct --temp 0 -p "What is the capital of France?" | grep Paris
