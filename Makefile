# A thin front for the CMake presets. docs/internals/development.md describes the targets.

WERROR ?= OFF
FUZZ_SECONDS ?= 10
CUDA ?= ON
# The presets of other systems whose own files `make lint` is to compile and check too.
SYSTEMS ?=

# Taken as typed, so that a dollar sign in a prompt stays one.
override MODEL := $(value MODEL)
override PROMPT := $(value PROMPT)
MAKEOVERRIDES :=
export MODEL PROMPT

# With relative paths in its keys, ccache serves every checkout.
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_NOHASHDIR := 1
# On a miss it takes the headers from the compiler, instead of preprocessing first.
export CCACHE_DEPEND := 1

.PHONY: all run package web test test-vulkan test-arm test-windows test-web lint format fuzz clean configure-tests
.NOTPARALLEL:

# Standard output is left to the answer of `make run`.
all:
	@scripts/setup.sh build
	@cmake --preset release -DONEBIT_WERROR=$(WERROR) >&2
	@cmake --build --preset release >&2

# The first build has only what this machine can run. A full build that is already there stays one.
run:
	@scripts/setup.sh build
	@test -f build/build.ninja || cmake --preset local -DONEBIT_WERROR=$(WERROR) >&2
	@cmake --build --preset local >&2
	@scripts/run.sh

package:
	@scripts/setup.sh build hip vulkan package
	cmake --preset package -DONEBIT_WERROR=$(WERROR) -DONEBIT_CUDA=$(CUDA)
	cmake --build --preset package
	scripts/package.py build/package/bin/onebit build/packages --library build/package

configure-tests:
	@scripts/setup.sh build hip gtest
	@! command -v micromamba >/dev/null || scripts/setup.sh vulkan lavapipe
	cmake --preset test -DONEBIT_WERROR=$(WERROR)

test: configure-tests
	@scripts/setup.sh pytest
	cmake --build --preset test
	ctest --preset test --no-tests=error --parallel $$(nproc)
	build/venv/bin/python -m pytest

test-vulkan: configure-tests
	@scripts/setup.sh pytest vulkan lavapipe
	cmake --build --preset test --target onebit vulkan_test compile_shaders
	build/venv/bin/python -m pytest -m vulkan

configure-arm64 configure-windows configure-web: configure-%:
	@scripts/setup.sh build $*
	cmake --preset $*

web: configure-web
	cmake --build --preset web --target web

# Each compares its system's answers with those of the native program.
test-arm: configure-arm64
test-windows: configure-windows
test-windows: ALSO := wine
test-web: configure-web
test-arm test-windows test-web: test-%: all
	@scripts/setup.sh pytest $(ALSO)
	cmake --build --preset $(subst arm,arm64,$*)
	build/venv/bin/python -m pytest -m $*

# Compiles just the code that the native build never sees.
own-arm64: OWN := onebit_neon onebit_neondot
own-windows: OWN := onebit_os_program
own-web: OWN := onebit_os onebit_wasm onebit_wasmrelaxed web/CMakeFiles/web_bindings.dir/bindings.cpp.o
own-arm64 own-windows own-web: own-%: configure-%
	cmake --build build/$* --target $(OWN)

lint: CHECK := --check
lint format: configure-tests $(SYSTEMS:%=own-%)
	@scripts/setup.sh lint actionlint
	build/venv/bin/python scripts/lint.py $(CHECK) -j $$(nproc) -p build $(SYSTEMS:%=-p build/%)
	build/actionlint/bin/actionlint

fuzz:
	@scripts/setup.sh build fuzz
	cmake --preset fuzz
	cmake --build --preset fuzz
	scripts/fuzz.sh $(FUZZ_SECONDS)

clean:
	rm -rf build
