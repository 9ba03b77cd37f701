#!/usr/bin/env bash
# Runs each target of tests/fuzz, as the `fuzz` preset built it, for SECONDS. Usage: fuzz.sh SECONDS [BUILD]
set -euo pipefail
cd "$(dirname "$0")/.."
seconds=$1
build=${2:-build/fuzz}

fuzz() {
  local name log inputs
  name=$(basename "$1" _fuzz.cpp)
  log=$build/$name.log
  inputs=("$build/corpus/$name") # libFuzzer writes to the first folder alone
  mkdir -p "${inputs[0]}"
  [[ ! -d tests/fuzz/seeds/$name ]] || inputs+=("tests/fuzz/seeds/$name")
  [[ ! -f tests/fuzz/$name.dict ]] || inputs+=("-dict=tests/fuzz/$name.dict")
  if ! "$build/bin/${name}_fuzz" -max_total_time="$seconds" -timeout=30 -malloc_limit_mb=1024 \
    -artifact_prefix="$build/$name-" "${inputs[@]}" >"$log" 2>&1; then
    tail -n 80 "$log"
    echo "${name}_fuzz failed; its log is $log" >&2
    return 1
  fi
  echo "${name}_fuzz: $(grep -a '^Done ' "$log")"
}

export -f fuzz
export seconds build
printf '%s\n' tests/fuzz/*_fuzz.cpp | xargs -P "$(nproc)" -I {} bash -c 'fuzz {}'
