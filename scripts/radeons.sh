#!/usr/bin/env bash
# Prints the architecture of each AMD GPU in this machine that the kernels can be built for, such as gfx1151.
# The argument is the driver's list of nodes, if that is not in its usual place.
set -euo pipefail

for node in "${1:-/sys/class/kfd/kfd/topology/nodes}"/*/properties; do
  # The major number, two digits of the minor and two of the stepping. A CPU has 0.
  version=$(sed -n 's/^gfx_target_version //p' "$node" 2>/dev/null) || continue
  if ((${version:-0} / 10000 == 11 || ${version:-0} == 90402)); then
    printf 'gfx%d%x%x\n' $((version / 10000)) $((version / 100 % 100)) $((version % 100))
  fi
done
