#!/usr/bin/env bash
# icu_data.sh ARCHIVE COMPILER OBJECT: makes an object that stands in for ICU's libicudata.a, with only the data that
# word breaks need.
set -euo pipefail

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/items" "$work/new"
ar p "$1" >"$work/all.o"
symbol=$(nm --defined-only "$work/all.o" | grep -o 'icudt[0-9]*_dat')
package=${symbol%_dat}l.dat # "l" is for little-endian
objcopy -O binary -j .rodata "$work/all.o" "$work/$package"

PATH=$PATH:/usr/sbin
icupkg -l "$work/$package" | grep -E '^brkitr/(root\.res|res_index\.res|word\.brk|.*\.dict)$|^nfkc\.nrm$' >"$work/kept.txt"
icupkg -x "$work/kept.txt" -d "$work/items" "$work/$package"
icupkg --ignore-deps -a "$work/kept.txt" -s "$work/items" new "$work/new/$package"
genccode -q -a gcc -e "${symbol%_dat}" -d "$work/new" "$work/new/$package"
"$2" -c "$work"/new/*.[sS] -o "$3"
