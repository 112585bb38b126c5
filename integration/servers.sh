#!/usr/bin/env bash
# Makes DIR/layer.tar, an image layer with Debian's nginx, Apache, PostgreSQL and Redis as their
# packages set them up. Their scripts run in a throwaway root, on this machine's programs.
#
#   integration/servers.sh DIR
set -euo pipefail
umask 022
export PATH=/usr/sbin:/usr/bin LC_ALL=C.UTF-8 DEBIAN_FRONTEND=noninteractive

if [[ $1 != --inside ]]; then
  mkdir -p "$1"
  exec timeout 600 unshare --mount --pid --fork --kill-child "$0" --inside "$(realpath "$1")"
fi
[[ $$ == 1 ]] || { echo "servers.sh: --inside is for this script's own use" >&2; exit 2; }
out=$2
version=$(apt-cache depends postgresql | sed -n 's/^ *Depends: postgresql-//p')
# Each comes after those that it needs.
wanted=(ssl-cert ucf apache2{-bin,-data,} nginx{-common,} postgresql{-client,}-{common,"$version"} redis-{tools,server})

download() {
  local lacking
  # Only PostgreSQL's JIT compiler needs LLVM, which is larger than all the rest.
  mapfile -t lacking < <(apt-get install --simulate --no-install-recommends "${wanted[@]}" |
    awk '$1 == "Inst" && $2 !~ /^(libllvm|libz3|locales|libc-l10n)/ { print $2 }')
  apt-get download -qq -o APT::Sandbox::User=root "${wanted[@]}" "${lacking[@]}"
}

make_root() {
  local dir
  mkdir -p dev proc run var/{cache/debconf,lib/dpkg,log} .overlays/{etc,usr}/{upper,work}
  mkdir -m 1777 dev/shm run/lock tmp var/tmp
  ln -s usr/{bin,sbin,lib,lib64} .
  ln -s /run /run/lock var/
  cp -a /dev/{null,random,urandom,zero} dev/
  mount -t proc proc proc
  for dir in etc usr; do
    mkdir "$dir"
    mount -t overlay -o "lowerdir=/$dir,upperdir=.overlays/$dir/upper,workdir=.overlays/$dir/work" overlay "$dir"
  done
  # What this machine has of them must not pass for the packages' own.
  rm -rf etc/{apache2,nginx,postgresql*,redis,ssl/private} etc/ssl/certs/ssl-cert-* \
    usr/{bin/pg_config*,{lib,share}/postgresql,sbin/policy-rc.d}
  printf '#!/bin/sh\nexit 101\n' | install /dev/stdin usr/sbin/policy-rc.d
}

install_packages() {
  local package dpkg=(unshare --net --ipc chroot . dpkg --force-depends --force-confnew --no-triggers)
  "${dpkg[@]}" --unpack --path-exclude='*/bitcode/*' debs/* || return
  for package in "${wanted[@]}"; do
    "${dpkg[@]}" --configure "$package" || return
  done
}

# With owners and modes, and with the libraries that the programs among them need.
export_files() {
  local library
  tar --numeric-owner --create "$@" | tar --numeric-owner --extract --directory layer
  # shellcheck disable=SC2016 # The inner shell expands these.
  chroot . sh -c 'ldd $(find "$@" -type f -perm -100 -o -name "*.so") 2>/dev/null || true' sh "$@" |
    sed -n 's|^\t.*=> \(/[^ ]*\) .*|\1|p' | sort -u | while read -r library; do
    chroot . cat "$library" | install -D /dev/stdin "layer$library"
  done
}

mkdir -p "$out/root"
mount -t tmpfs -o mode=755 root "$out/root"
cd "$out/root"
mkdir debs layer
(cd debs && download)
make_root
log=$(install_packages 2>&1) || { tail -n 20 <<<"$log" >&2; exit 1; }
export_files etc/{apache2,group,mime.types,nginx,passwd,postgresql,redis} etc/ssl/{certs,private}/ssl-cert-* \
  run/{lock,postgresql} usr/bin/redis-{check-rdb,cli,server} usr/lib/{apache2,locale/C.utf8} \
  usr/lib/postgresql/*/{bin/{postgres,psql},lib/plpgsql.so} usr/sbin/{apache2,apache2ctl,nginx} usr/share/{nginx,postgresql,zoneinfo} \
  var/{cache/apache2,lib/{apache2,nginx,postgresql,redis},lock,log/{apache2,nginx,postgresql,redis},run,www}
tar --numeric-owner --directory layer --create --file "$out/layer.tar" .
sha256sum <"$out/layer.tar" | cut -d ' ' -f 1 >"$out/layer.sha256"
