# shellcheck shell=bash
# Shared by the scripts that build guests and their emulators.

# build_once DIR INPUTS COMMAND...: has COMMAND fill $work, unless that was done for the same INPUTS,
# a checksum. Prints the directory, whose name begins with DIR.
build_once() {
  local built=$1-${2:0:12}
  if [[ ! -d $built ]]; then
    echo "Building ${1##*/}" >&2
    work=$1-unfinished
    # Not another guest's, whose name begins with this one's.
    rm -rf --one-file-system "$work" "${1:?}"-????????????
    mkdir -p "$work"
    "${@:3}" >&2
    mv "$work" "$built"
  fi
  echo "$built"
}

# unpack_qemu PACKAGES PROGRAM...: puts each PROGRAM in $work. qemu is not installed, since its
# packages conflict with other releases' qemu-utils.
unpack_qemu() {
  local program
  unpack_debian trixie "$(dpkg --print-architecture)" "$work/root" "$1"
  for program in "${@:2}"; do
    install /dev/stdin "$work/$program" <<'SH'
#!/bin/sh
root=$(dirname "$0")/root
libraries=$root/usr/lib/$(uname -m)-linux-gnu
export QEMU_MODULE_DIR="$libraries/qemu"
exec "$libraries"/ld-linux-*.so.? --library-path "$libraries" "$root/usr/bin/${0##*/}" "$@"
SH
  done
}
