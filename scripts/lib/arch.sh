# shellcheck shell=bash
# Shared by the scripts that build for another architecture. Each goes by Debian's name for it.

# shellcheck disable=SC2034 # The scripts that source this use it.
architectures=(amd64 arm64)

case $(uname -m) in
  x86_64) own_arch=amd64 ;;
  aarch64) own_arch=arm64 ;;
  *) own_arch=$(dpkg --print-architecture 2>/dev/null || uname -m) ;;
esac

# machine_of ARCH: its name to Rust, gcc and rpm.
machine_of() {
  case $1 in
    amd64) echo x86_64 ;;
    arm64) echo aarch64 ;;
    *) echo "There is no build for \"$1\". Choose among: ${architectures[*]}" >&2 && return 2 ;;
  esac
}

# programs_of ARCH: where scripts/build leaves them.
programs_of() {
  if [[ $1 == "$own_arch" ]]; then echo "$MOUNTWARDEN_BIN"; else echo "${MOUNTWARDEN_BIN%/}-$1"; fi
}

# need_programs ARCH
need_programs() {
  local program
  for program in "$(programs_of "$1")"/{mountwarden{,-agent,-fusermount,-hook,-shim},kubectl-mountwarden}; do
    [[ -x $program ]] || { echo "$program is missing: run scripts/build --arch $1 first." >&2; exit 1; }
  done
}

# use_toolchain_for ARCH: sets `triple`, and has cargo build for it from here on.
use_toolchain_for() {
  local machine own_triple variable prefix=$MOUNTWARDEN_TOOLS/rust-$1
  own_triple=$(rustc -vV | sed -n 's/^host: //p')
  triple=$own_triple
  command -v cc >/dev/null || need_packages gcc libc6-dev
  [[ $1 != "$own_arch" ]] || return 0

  machine=$(machine_of "$1")
  triple=$machine-unknown-linux-gnu
  variable=CARGO_TARGET_$(tr a-z- A-Z_ <<<"$triple")_LINKER
  if [[ -z ${!variable:-} ]]; then
    need_packages "gcc-${machine/_/-}-linux-gnu" "libc6-dev-$1-cross"
    export "$variable=$machine-linux-gnu-gcc"
  fi

  [[ ! -d $("${RUSTC:-rustc}" --print target-libdir --target "$triple") ]] || return 0
  if [[ ! -d $prefix/lib/rustlib/$triple ]]; then
    command -v micromamba >/dev/null || {
      echo "Rust lacks $triple. Run \"rustup target add $triple\", or install micromamba." >&2
      exit 1
    }
    echo "Installing a Rust that has $triple" >&2
    # A standard library fits only the compiler that built it.
    micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge rust=1.94 "rust-std-$triple=1.94" >/dev/null
  fi
  export RUSTC=$prefix/bin/rustc RUSTDOC=$prefix/bin/rustdoc
}

# choose_archs LIST: sets `archs` from names with commas between them.
choose_archs() {
  local arch
  IFS=, read -ra archs <<<"$1"
  for arch in "${archs[@]:-}"; do machine_of "$arch" >/dev/null; done
}
