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
