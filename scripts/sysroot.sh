#!/usr/bin/env bash
# Unpacks the arm64 builds of this Debian system's named packages, and of all that they need, for the preset `arm64`.
# They are kept outside the checkout and linked as build/sysroot. The system's own packages and lists are not changed.
set -euo pipefail
cd "$(dirname "$0")/.."
exec >&2

(($#)) || set -- libboost1.81-dev libcli11-dev libcurl4-openssl-dev libedit-dev libfmt-dev libgmock-dev libgumbo-dev \
  libpcre2-dev libsqlite3-dev libssl-dev libutf8proc-dev libxxhash-dev nlohmann-json3-dev libcmark-gfm-dev \
  libcmark-gfm-extensions-dev libgmime-3.0-dev libicu-dev libminizip-dev libpugixml-dev

root=${XDG_CACHE_HOME:-$HOME/.cache}/onebit-dev/sysroot-arm64
state=$root/.apt
mkdir -p "$state"/{lists,archives}/partial build
ln -sfn "$root" build/sysroot
exec 9>"$root/.lock"
flock 9
[[ $(cat "$root/.packages" 2>/dev/null) != "$*" ]] || exit 0

echo "Unpacking arm64 libraries into $root"
: >"$state/status"
options=(-qq -o APT::Architecture=arm64 -o APT::Architectures::=arm64 -o "Dir::State=$state" -o "Dir::Cache=$state"
  -o "Dir::State::status=$state/status" -o Debug::NoLocking=true -o APT::Sandbox::User="$(id -un)")
apt-get "${options[@]}" update
apt-get "${options[@]}" install --download-only --no-install-recommends -y "$@"
for package in "$state"/archives/*.deb; do dpkg -x "$package" "$root"; done

# An absolute link would lead to the host's files.
find "$root" -type l -lname '/*' -print0 | while IFS= read -rd '' link; do
  ln -sfnr "$root$(readlink "$link")" "$link"
done
rm -rf "$state"
echo "$*" >"$root/.packages"
