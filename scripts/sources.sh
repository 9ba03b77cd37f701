#!/usr/bin/env bash
# Unpacks the named source packages of this Debian or Ubuntu system, for builds for Windows and the browser.
# They are kept outside the checkout and linked as build/sources. The system's own package lists are not changed.
set -euo pipefail
cd "$(dirname "$0")/.."
exec >&2

folder=${XDG_CACHE_HOME:-$HOME/.cache}/onebit-dev/sources
state=$folder/.apt
mkdir -p "$state"/{lists/partial,parts} build
ln -sfn "$folder" build/sources
exec 9>"$folder/.lock"
flock 9

options=(-o "Dir::Etc::SourceList=$state/sources.list" -o "Dir::Etc::SourceParts=$state/parts"
  -o "Dir::State::Lists=$state/lists" -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache= -o APT::Sandbox::User="$(id -un)")

# The system's archives, as archives of sources.
list_sources() {
  local file
  : >"$state/sources.list"
  [[ ! -f /etc/apt/sources.list ]] || sed -n 's/^deb /deb-src /p' /etc/apt/sources.list >"$state/sources.list"
  for file in /etc/apt/sources.list.d/{debian,ubuntu}.sources; do
    [[ ! -f $file ]] || sed 's/^Types:.*/Types: deb-src/' "$file" >"$state/parts/${file##*/}"
  done
  apt-get "${options[@]}" -qq update
}

# The newest version that the archives really hold: a mirror may list one that it lacks.
unpack() {
  local version
  for version in $(apt-cache "${options[@]}" showsrc --only-source "$1" | sed -n 's/^Version: //p' | sort -ruV); do
    echo "Unpacking the source of $1 $version into $folder"
    rm -rf "$state/work"
    mkdir "$state/work"
    if (cd "$state/work" && apt-get "${options[@]}" -qq source --only-source "$1=$version" >/dev/null); then
      mv "$state"/work/*/ "$folder/$1"
      return
    fi
    echo "warning: $1 $version could not be fetched; an older one may lack its fixes"
  done
  echo "error: no source of $1 could be fetched"
  exit 1
}

listed=
for name in "$@"; do
  [[ ! -d $folder/$name ]] || continue
  [[ -n $listed ]] || list_sources
  listed=yes
  unpack "$name"
done
