# shellcheck shell=bash
# Debian's packages for any architecture, from the machine's mirror, unpacked and not installed.

# debian_sources RELEASE
debian_sources() {
  apt-get indextargets --format "deb \$(REPO_URI) $1 main" 'Label: Debian' | sed -n 1p
}

# unpack_debian RELEASE ARCH DIR PACKAGE...: with what they depend on. None of their scripts runs.
unpack_debian() {
  local sources settings
  need_packages debian-archive-keyring mmdebstrap
  sources=$(debian_sources "$1")
  [[ -n $sources ]] || { echo "apt knows no Debian mirror. On Debian, run apt-get update." >&2; exit 1; }
  # mmdebstrap reads none of the machine's apt settings.
  settings=$(apt-config dump Acquire::{http,https,Check-Date,Check-Valid-Until})
  mkdir -p "$3"
  as_root mmdebstrap --quiet --mode=root --variant=extract --architectures="$2" --include="${*:4}" \
    --aptopt="${settings:-//}" --skip=check/qemu,output/dev --format=tar "" - - <<<"$sources" |
    tar --extract --directory "$3"
}

# containerd 1.6 has no NRI. Debian 13's is unpacked beside it, and runs on Debian 12 too.
need_containerd_with_nri() {
  local prefix=$MOUNTWARDEN_TOOLS/containerd
  [[ ! -e $prefix/bin && $(containerd --version) =~ \ v?1\.[0-6]\. && -n $(debian_sources trixie) ]] || return 0
  rm -rf "$prefix"
  unpack_debian trixie "$(dpkg --print-architecture)" "$prefix/root" containerd
  mkdir "$prefix/new"
  mv "$prefix"/root/usr/bin/{containerd*,ctr} "$prefix/new"
  rm -r "$prefix/root"
  mv "$prefix/new" "$prefix/bin"
}
