#!/bin/sh
# Installs onebit's tarball for one user.
set -eu

usage="usage: install.sh [--prefix DIR] [--sha256 SUM] [--lemonade | --no-lemonade] [TARBALL | URL]
       install.sh [--prefix DIR] --uninstall
The tarball is by default the one beside this script, its checksum that in TARBALL.sha256, and the prefix ~/.local."

# Linked from the prefix into PREFIX/lib/onebit.
links="bin/onebit bin/onebit-server share/man/man1/onebit.1.gz share/man/man1/onebit-server.1.gz
  share/bash-completion/completions/onebit share/bash-completion/completions/onebit-server
  share/zsh/vendor-completions/_onebit share/fish/vendor_completions.d/onebit.fish"

die() {
  echo "error: $1" >&2
  exit "${2:-1}"
}

fetch() {
  case $1 in
    http://* | https://*)
      if command -v curl >/dev/null; then curl -fsSL -o "$2" "$1"; else wget -q -O "$2" "$1"; fi
      ;;
    *) [ -f "$1" ] && cp -- "$1" "$2" ;;
  esac
}

is_ours() { [ "$(readlink "$prefix/$1")" = "$home/$1" ]; }

offer_lemonade() {
  if [ "$lemonade" = ask ]; then
    command -v lemonade >/dev/null || return 0
    if [ ! -t 0 ]; then
      echo "Lemonade is installed. Run this again with --lemonade to make it use onebit."
      return 0
    fi
    printf 'Make Lemonade run its GGUF models with onebit? [y/N] '
    read -r lemonade || true
  fi
  case $lemonade in y | Y | yes) ;; *) return 0 ;; esac
  if ! lemonade config set "llamacpp.cpu_bin=$prefix/bin/onebit-server" || ! lemonade config set llamacpp.backend=cpu; then
    die "onebit is installed, but Lemonade could not be set to use it; is Lemonade running?"
  fi
  echo "Lemonade now uses onebit, which picks the device itself. To go back: lemonade config set llamacpp.cpu_bin=builtin"
  case $prefix in /home/* | /root/* | /tmp/*)
    echo "warning: Lemonade's system service cannot see $prefix; if you use that service, install with --prefix /usr/local"
    ;;
  esac
}

prefix=${HOME:-}/.local source='' wanted='' lemonade=ask uninstall=''
while [ $# -gt 0 ]; do
  case $1 in
    --prefix | --sha256)
      [ -n "${2:-}" ] || die "$1 needs a value" 2
      if [ "$1" = --prefix ]; then prefix=${2%/}; else wanted=$2; fi
      shift
      ;;
    --lemonade) lemonade=yes ;;
    --no-lemonade) lemonade=no ;;
    --uninstall) uninstall=yes ;;
    -h | --help) echo "$usage" && exit ;;
    -*) die "unknown flag $1 (see --help)" 2 ;;
    *) source=$1 ;;
  esac
  shift
done
case $prefix in /*) ;; *) prefix=$PWD/$prefix ;; esac
home=$prefix/lib/onebit
[ ! -e "$home" ] || [ -f "$home/share/onebit/onebit.service" ] || die "$home is not an installation of onebit"

if [ -n "$uninstall" ]; then
  [ -e "$home" ] || die "onebit is not installed in $prefix"
  for link in $links; do
    if is_ours "$link"; then rm "$prefix/$link"; fi
  done
  rm -r "$home"
  echo "Removed onebit from $prefix. Downloaded models are kept."
  exit
fi

if [ -z "$source" ]; then
  set -- "$(dirname "$0")"/onebit-*-linux-"$(uname -m)".tar.gz
  { [ $# = 1 ] && [ -f "$1" ]; } || die "name the tarball: there is not exactly one beside this script" 2
  source=$1
fi
for link in $links; do
  if { [ -e "$prefix/$link" ] || [ -L "$prefix/$link" ]; } && ! is_ours "$link"; then
    die "$prefix/$link is in the way; remove it, or choose another --prefix"
  fi
done

# Whatever is installed stays until its replacement has been checked and has run.
mkdir -p "$prefix/lib"
work=$(mktemp -d "$prefix/lib/.onebit-XXXXXX")
trap 'rm -rf "$work"' EXIT
trap 'exit 1' HUP INT TERM
fetch "$source" "$work/tarball" || die "cannot read $source"
if [ -z "$wanted" ]; then
  fetch "$source.sha256" "$work/sum" || die "cannot read $source.sha256; give the checksum with --sha256"
  wanted=$(head -c 64 "$work/sum")
fi
found=$(sha256sum <"$work/tarball" | head -c 64)
[ "$found" = "$(echo "$wanted" | tr A-F a-f)" ] || die "the checksum of $source is $found, not $wanted; nothing was installed"
mkdir "$work/new"
tar -xzf "$work/tarball" -C "$work/new" --strip-components=1 --no-same-owner || die "$source is not a tarball"
version=$("$work/new/bin/onebit" --version) || die "the program in $source does not run on this machine"

[ ! -e "$home" ] || mv "$home" "$work/old"
mv "$work/new" "$home"
for link in $links; do
  mkdir -p "$(dirname "$prefix/$link")"
  ln -sfn "$home/$link" "$prefix/$link"
done
echo "Installed $version as $prefix/bin/onebit"
case :$PATH: in *":$prefix/bin:"*) ;; *) echo "Add $prefix/bin to your PATH." ;; esac
offer_lemonade
