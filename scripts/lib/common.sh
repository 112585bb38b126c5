# shellcheck shell=bash
# Shared by the scripts: moves to the checkout, and installs what is missing.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

target_dir=$(realpath -m "${CARGO_TARGET_DIR:-target}")
export MOUNTWARDEN_BIN=${MOUNTWARDEN_BIN:-$PWD/dist/bin}
export MOUNTWARDEN_TOOLS=$target_dir/tools

as_root() {
  if ((EUID == 0)); then "$@"; else sudo --preserve-env "$@"; fi
}

# Debian would start a package's services, and these are wanted for their programs only.
need_packages() {
  local package missing=() guard=/usr/sbin/policy-rc.d status=0
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ! command -v apt-get >/dev/null; then
    echo "This is not Debian: see to it that these are installed: ${missing[*]}" >&2
    return 0
  fi
  echo "Installing ${missing[*]}" >&2
  if [[ -e $guard ]]; then
    guard=
  else
    printf '#!/bin/sh\nexit 101\n' | as_root install /dev/stdin "$guard"
  fi
  as_root apt-get update -qq &&
    as_root env DEBIAN_FRONTEND=noninteractive \
      apt-get install -qq --yes --no-install-recommends --no-remove "${missing[@]}" >/dev/null || status=$?
  [[ -z $guard ]] || as_root rm "$guard"
  return "$status"
}

# An engine that the machine has from elsewhere, such as Docker's containerd, is left as it is.
need_node_packages() {
  local engine engines=()
  for engine in containerd crun podman runc; do
    PATH=$PATH:/usr/sbin:/sbin command -v "$engine" >/dev/null || engines+=("$engine")
  done
  need_packages "${engines[@]}" acl bindfs btrfs-progs busybox-static containernetworking-plugins \
    fuse3 iproute2 iptables logrotate nginx-light rclone squashfs-tools squashfuse strace systemd
}

# The image layer with Debian's servers. None of them is installed on this machine.
need_servers() {
  local dir=$MOUNTWARDEN_TOOLS/servers
  [[ ! $dir/layer.sha256 -nt integration/servers.sh ]] || return 0
  if command -v apt-get >/dev/null; then
    mkdir -p "$dir"
    as_root apt-get update -qq
    as_root integration/servers.sh "$dir"
  else
    echo "This is not Debian: what needs its servers is skipped." >&2
  fi
}

# need_tool PROGRAM[@RELEASE] PACKAGE...: a program that Debian lacks, from conda-forge.
need_tool() {
  local program=${1%@*} prefix=$MOUNTWARDEN_TOOLS/$1
  shift
  [[ ! -x $prefix/bin/$program ]] || return 0
  if command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "$@" >/dev/null
  else
    echo "Without micromamba, what needs $program is skipped." >&2
  fi
}

need_control_plane() {
  need_packages curl jq openssl
  need_tool etcd etcd
  need_tool helm kubernetes-helm
  need_tool kube-apiserver kubernetes-server
  need_tool kubectl kubernetes-client
}

need_guest_packages() {
  need_packages debian-archive-keyring e2fsprogs mmdebstrap openssh-client
}

# build_static --target TRIPLE ARG...: that option keeps the flags from build scripts and macros, which
# cannot be static.
build_static() {
  RUSTFLAGS="${RUSTFLAGS:-} -C target-feature=+crt-static" cargo build --locked "$@"
}

# run_on_node NAME ARG...: builds one of the integration crate's programs, and runs it as root.
run_on_node() {
  cargo build --quiet --locked --package mountwarden-integration --bin "$1"
  as_root "$target_dir/debug/$1" "${@:2}"
}
