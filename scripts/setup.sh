#!/usr/bin/env bash
# Installs what is missing of the named groups: build, hip, vulkan, lavapipe, package, gtest, pytest, lint, fuzz,
# llama.cpp, actionlint, and for other systems arm64, windows, wine and web. What apt does not install is kept outside
# the checkout, for all checkouts, and linked into build/.
set -euo pipefail
cd "$(dirname "$0")/.."
exec >&2

cache=${XDG_CACHE_HOME:-$HOME/.cache}/onebit-dev

die() {
  echo "error: $*"
  exit 1
}

# Each argument is a Debian package, or "a|b" where b would do as well.
apt_packages() {
  local choices missing=() root=()
  if ! command -v dpkg-query >/dev/null || ! command -v apt-get >/dev/null; then
    echo "This system has no apt, so these are taken to be installed: ${*%%|*}"
    return
  fi
  for choices in "$@"; do
    # shellcheck disable=SC2086
    [[ $(dpkg-query -W -f '<${db:Status-Status}>' ${choices//|/ } 2>/dev/null) == *'<installed>'* ]] ||
      missing+=("${choices%%|*}")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    command -v sudo >/dev/null || die "packages are missing and there is no sudo; as root, run: apt-get install ${missing[*]}"
    root=(sudo)
  fi
  echo "Installing missing packages${root:+ with sudo}: ${missing[*]}"
  "${root[@]}" apt-get update -qq || echo "warning: some package lists could not be updated"
  "${root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends --no-remove -o DPkg::Lock::Timeout=120 "${missing[@]}"
}

# Debian 12's libboost-dev is 1.74, too old; it also has 1.81, which later systems lack.
boost_package() {
  if grep -qx 'VERSION_CODENAME=bookworm' /etc/os-release 2>/dev/null; then echo libboost1.81-dev; else echo libboost-dev; fi
}

link_into_build() {
  mkdir -p build
  [[ ! -e build/$1 || -L build/$1 ]] || die "build/$1 is in the way of a link to $cache/$1; remove it"
  ln -sfn "$cache/$1" "build/$1"
}

# Holds until the script ends.
lock_cache() {
  mkdir -p "$cache"
  exec 9>"$cache/setup.lock"
  flock 9
}

python_packages() {
  local venv=$cache/venv requirements=$1
  local stamp=$venv/installed-${requirements//\//-}
  apt_packages python3 python3-venv
  lock_cache
  if [[ ! -x $venv/bin/python || ! -x $venv/bin/pip ]] || ! "$venv/bin/python" -c 'import pip' 2>/dev/null; then
    python3 -m venv --clear "$venv"
  fi
  if ! cmp -s "$requirements" "$stamp"; then
    echo "Installing the Python packages of $requirements into $venv"
    rm -f "$stamp"
    "$venv/bin/python" -m pip install --quiet --no-compile -r "$requirements"
    cp "$requirements" "$stamp"
  fi
  link_into_build venv
}

# Ubuntu has Chromium only as a snap, so there it is left to the user.
chromium_browser() {
  if grep -qx 'ID=debian' /etc/os-release 2>/dev/null; then apt_packages chromium fonts-dejavu-core; fi
}

# Unpacked, because installing the package would start and enable its service. Only its libraries are installed.
haproxy_program() {
  local prefix=$cache/haproxy libraries
  command -v apt-get >/dev/null || return 0
  lock_cache
  if [[ ! -f $prefix/libraries ]]; then
    echo "Unpacking haproxy into $prefix"
    rm -rf "$prefix"
    mkdir -p "$prefix"
    if ! (cd "$prefix" && apt-get download -qq haproxy 2>/dev/null); then
      if ((EUID == 0)); then apt-get update -qq; else sudo apt-get update -qq; fi
      (cd "$prefix" && apt-get download -qq haproxy)
    fi
    dpkg-deb --extract "$prefix"/haproxy_*.deb "$prefix"
    dpkg-deb --field "$prefix"/haproxy_*.deb Depends | grep -o '\blib[a-z0-9.+-]*' >"$prefix/libraries"
  fi
  mapfile -t libraries <"$prefix/libraries"
  apt_packages "${libraries[@]}"
  link_into_build haproxy
}

# conda_package NAME SPECS
conda_package() {
  local prefix=$cache/$1
  lock_cache
  if [[ $(cat "$prefix/installed" 2>/dev/null) != "$2" ]]; then
    command -v micromamba >/dev/null || die "installing conda-forge's $1 needs micromamba on the PATH"
    echo "Installing $2 into $prefix"
    rm -rf "$prefix"
    # shellcheck disable=SC2086
    (set -f && micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge $2)
    echo "$2" >"$prefix/installed"
  fi
  link_into_build "$1"
}

# Debian 12's glslc and Vulkan headers have no cooperative matrices.
vulkan_compiler() {
  grep -qs 'define VK_KHR_cooperative_matrix 1' /usr/include/vulkan/vulkan_core.h ||
    conda_package vulkan 'shaderc libvulkan-headers'
}

for group in "$@"; do
  case $group in
    build)
      apt_packages g++ cmake ninja-build ccache 'pkgconf|pkg-config' ca-certificates libcli11-dev libedit-dev \
        libfmt-dev libpcre2-dev libsqlite3-dev libssl-dev libutf8proc-dev libxxhash-dev libcmark-gfm-dev \
        libcmark-gfm-extensions-dev libgmime-3.0-dev libgumbo-dev libicu-dev libminizip-dev libpugixml-dev \
        nlohmann-json3-dev 'libcurl4-openssl-dev|libcurl4-gnutls-dev' "$(boost_package)"
      apt_packages libexif-dev libjpeg-dev libpng-dev libwebp-dev # for images
      apt_packages libjs-highlight.js libjs-katex libjs-marked node-dompurify # the chat page embeds these
      [[ -z $(scripts/radeons.sh) ]] || scripts/setup.sh hip
      apt_packages glslc libvulkan-dev
      [[ ! -d /dev/dri ]] || apt_packages mesa-vulkan-drivers
      ;;
    hip) apt_packages clang-19 clang-tools-19 lld-19 ;; # the tools have the bundler of code objects
    vulkan) vulkan_compiler ;;
    lavapipe) conda_package lavapipe 'mesa-lavapipe=26.2.3 libvulkan-loader vulkan-validation-layers' ;;
    package) apt_packages binutils icu-devtools libbsd-dev libffi-dev libmd-dev libncurses-dev python3 xz-utils zlib1g-dev ;;
    gtest) apt_packages libgtest-dev libgmock-dev ;; # GoogleTest's CMake package names gmock's libraries too
    pytest)
      apt_packages curl llvm-19 poppler-utils qemu-user
      python_packages tests/requirements.txt
      chromium_browser
      haproxy_program
      ;;
    lint)
      apt_packages clang-format-19 node-typescript
      if apt-cache show clang-tidy-22 >/dev/null 2>&1; then apt_packages clang-tidy-22; else apt_packages clang-tidy-19; fi
      python_packages scripts/requirements.txt
      python_packages tests/requirements.txt # mypy reads the types of what the scripts import
      ;;
    fuzz) apt_packages clang-19 libclang-rt-19-dev ;;
    llama.cpp)
      conda_package llama.cpp 'llama.cpp=9222=cpu*'
      build/llama.cpp/bin/llama-tokenize --help >/dev/null 2>&1 || die "llama.cpp does not start; remove $cache/llama.cpp"
      ;;
    actionlint) conda_package actionlint actionlint ;;
    arm64)
      apt_packages g++-aarch64-linux-gnu qemu-user
      scripts/sysroot.sh
      ;;
    windows)
      apt_packages dpkg-dev g++-mingw-w64-x86-64-posix make tcl
      vulkan_compiler
      scripts/sources.sh cmark-gfm curl fmtlib googletest pcre2 sqlite3 utf8proc
      ;;
    wine) apt_packages wine wine64 ;;
    web)
      apt_packages dpkg-dev node-typescript
      scripts/sources.sh fmtlib googletest pcre2 utf8proc
      conda_package emscripten emscripten=4.0.9
      ;;
    *) die "unknown group '$group'" ;;
  esac
done
