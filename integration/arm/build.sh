#!/usr/bin/env bash
# Builds one part of the arm64 guest under target/arm, and prints its directory.
# What was built from the same inputs is used again.
#
#   integration/arm/build.sh emulator|system|kernel-4k|kernel-16k
# shellcheck source=scripts/lib/common.sh
source "$(dirname "$0")/../../scripts/lib/common.sh"
# shellcheck source=scripts/lib/debian.sh
source scripts/lib/debian.sh
# shellcheck source=scripts/lib/guests.sh
source scripts/lib/guests.sh
umask 022
name=$1 cache=$target_dir/arm

node_packages=(
  base-files base-passwd bash coreutils dash diffutils dpkg findutils grep gzip hostname kmod
  libc-bin mawk mount procps sed tar util-linux
  acl bindfs busybox-static containerd containernetworking-plugins crun fuse3 iproute2 iptables
  logrotate nginx-light podman rclone runc squashfs-tools squashfuse strace systemd
)

system() {
  local root=$work/root
  unpack_debian bookworm arm64 "$root" "${node_packages[@]}"
  unpack_debian bookworm armhf "$work/armhf" busybox-static
  install -D "$work/armhf/bin/busybox" "$root/usr/local/lib/armhf/busybox"
  # What the packages' scripts would have done.
  cp "$root/usr/share/base-passwd/passwd.master" "$root/etc/passwd"
  cp "$root/usr/share/base-passwd/group.master" "$root/etc/group"
  ln -s mawk "$root/usr/bin/awk"
  ln -s iptables-nft "$root/usr/sbin/iptables"
  ln -s ../run "$root/var/run"
  touch "$root/etc/"{hosts,resolv.conf}
  mkdir -p "$root"/{dev,opt,proc,run,srv,sys}
  echo 0123456789abcdef0123456789abcdef >"$root/etc/machine-id"
  truncate --size 4G "$work/disk"
  mke2fs -q -t ext4 -d "$root" "$work/disk"
  rm -r "$root" "$work/armhf"
}

# kernel PACKAGE: the kernel, an initrd that finds the disk, and the modules that the tests need.
kernel() {
  local root=$work/root initrd=$work/initrd.d version module
  unpack_debian trixie arm64 "$root" "$1" busybox-static
  version=$(ls "$root/usr/lib/modules")
  cp "$root/boot/vmlinuz-$version" "$work/kernel"
  [[ -e $root/lib ]] || ln -s usr/lib "$root/lib"
  depmod --basedir "$root" "$version"
  install -D "$root/usr/bin/busybox" "$initrd/bin/busybox"
  install integration/arm/init "$initrd/init"
  mkdir "$initrd/modules"
  modprobe --dirname "$root" --set-version "$version" --show-depends --all \
    virtio_mmio virtio_blk virtio_rng crc32c_generic ext4 fuse overlay veth |
    awk '$1 == "insmod" && !seen[$2]++ { print NR + 100, $2 }' |
    while read -r order module; do
      xz --decompress --force --stdout "$module" >"$initrd/modules/$order.ko"
    done
  (cd "$initrd" && find . | cpio --quiet --create --format=newc) >"$work/initrd"
  rm -r "$root" "$initrd"
}

inputs=$(cat integration/arm/{build.sh,init} scripts/lib/{debian,guests}.sh | sha256sum)
case $name in
  emulator) command=(unpack_qemu qemu-system-arm qemu-system-aarch64) ;;
  system) command=(system) ;;
  kernel-4k) command=(kernel linux-image-arm64) ;;
  kernel-16k) command=(kernel linux-image-arm64-16k) ;;
  *) echo "The guest has no part named $name." >&2 && exit 2 ;;
esac
build_once "$cache/$name" "$inputs" "${command[@]}"
