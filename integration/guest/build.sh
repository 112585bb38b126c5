#!/usr/bin/env bash
# Builds a guest, or the emulator, in a directory under CACHE, and prints that directory.
# What was built from the same inputs is used again.
#
#   integration/guest/build.sh CACHE emulator
#   integration/guest/build.sh CACHE bookworm|trixie|containerd-2|forky|linux-5.10|selinux KUBELET
#   integration/guest/build.sh CACHE cri-o KUBELET CRI_O
#   integration/guest/build.sh CACHE cri-o-selinux KUBELET CRI_O POLICY
#
# docs/testing.md says what the directories CRI_O and POLICY hold.
here=$(realpath "$(dirname "$0")")
cache=$(realpath -m "$1") name=$2 kubelet=${3:+$(realpath "$3")}
cri_o=${4:+$(realpath "$4")} policy=${5:+$(realpath "$5")}
# shellcheck source=scripts/lib/common.sh
source "$here/../../scripts/lib/common.sh"
# shellcheck source=scripts/lib/debian.sh
source scripts/lib/debian.sh
# shellcheck source=scripts/lib/guests.sh
source scripts/lib/guests.sh
umask 022

node_packages=(
  acl bindfs btrfs-progs containernetworking-plugins crun curl dbus e2fsprogs fuse3 initramfs-tools
  iproute2 iptables jq kmod logrotate nfs-kernel-server openssh-server podman procps runc strace
  systemd systemd-sysv udev xfsprogs zstd
)
[[ -n $cri_o ]] || node_packages+=(containerd)

# bootstrap RELEASE DIR OPTION...
bootstrap() {
  local sources
  sources=$(debian_sources "$1")
  [[ -n $sources ]] || { echo "apt knows no Debian mirror: run apt-get update." >&2; exit 1; }
  # mmdebstrap reads none of the machine's apt settings.
  apt-config dump Acquire::{http,https,Check-Date,Check-Valid-Until} >"$work/apt.conf"
  mmdebstrap --quiet --mode=root --aptopt="$work/apt.conf" --dpkgopt=force-unsafe-io \
    --dpkgopt='path-exclude=/usr/share/'{doc,locale,man}'/*' "${@:3}" "$1" "$2" "$sources"
}

# system RELEASE PACKAGE...
system() {
  # The files go in first, so that the packages make their initrd and enable their units by them.
  bootstrap "$1" "$root" --variant=apt --include="${node_packages[*]} ${*:2}" \
    --dpkgopt=force-confold --setup-hook="cp -r '$here/files/.' \"\$1\""
  cp "$here/files/etc/hostname" "$root/etc/"
  : >"$root/etc/resolv.conf"
  install "$kubelet" "$root/usr/local/bin/"
  mkdir "$root/etc/kubernetes/manifests"
  ssh-keygen -q -t ed25519 -N '' -C tests -f "$work/key"
  install -D -m 600 "$work/key.pub" "$root/root/.ssh/authorized_keys"
  systemd-machine-id-setup --root "$root" 2>/dev/null
  systemctl --quiet --root "$root" preset-all 2>/dev/null
}

# add_kernel RELEASE: another release's kernel, whose package may not fit this one's.
add_kernel() {
  local version
  bootstrap "$1" "$work/kernel" --variant=extract --include=linux-image-cloud-amd64
  version=$(ls "$work/kernel/lib/modules")
  cp -a "$work/kernel/boot" "$root/"
  cp -a "$work/kernel/lib/modules" "$root/usr/lib/"
  chroot "$root" sh -c "depmod $version && update-initramfs -c -k $version"
  rm -r "$work/kernel"
}

# add_engine RELEASE: another release's containerd and runc. All of forky is slow under emulation.
add_engine() {
  bootstrap "$1" "$work/engine" --variant=extract --include=containerd,runc
  cp -a "$work"/engine/usr/bin/{containerd,containerd-shim-runc-v2,ctr} "$root/usr/bin/"
  cp -a "$work/engine/usr/sbin/runc" "$root/usr/sbin/"
  rm -r "$work/engine"
}

# podman has brought conmon, and the libraries that CRI-O may need.
add_cri_o() {
  rm -r "$root/etc/containerd"
  cp -r "$here/cri-o/." "$root"
  install "$cri_o"/{crio,pinns} "$root/usr/local/bin/"
  echo "containerRuntimeEndpoint: unix:///run/crio/crio.sock" >>"$root/etc/kubernetes/kubelet.yaml"
  systemctl --quiet --root "$root" enable crio
}

add_policy() {
  cp -r "$policy/." "$root"
  # Debian has these where Fedora's policy does not look.
  cat >>"$root/etc/selinux/targeted/contexts/files/file_contexts.subs" <<'TEXT'
/usr/lib/openssh/sshd-session /usr/bin/sshd
/usr/lib/x86_64-linux-gnu /usr/lib
TEXT
  cp "$here/cri-o-selinux.cil" "$root/root/"
  chroot "$root" semodule --noreload --store targeted --install /root/cri-o-selinux.cil
}

# enforce_selinux POLICY_NAME
enforce_selinux() {
  printf 'SELINUX=enforcing\nSELINUXTYPE=%s\n' "$1" >"$root/etc/selinux/config"
  chroot "$root" setfiles -F "/etc/selinux/$1/contexts/files/file_contexts" /
  echo security=selinux >"$work/kernel-options"
}

guest() {
  root=$work/root
  : >"$work/kernel-options"
  case $name in
    bookworm | trixie | forky) system "$name" linux-image-cloud-amd64 apparmor ;;
    containerd-2)
      system trixie linux-image-cloud-amd64 apparmor
      add_engine forky
      ;;
    linux-5.10)
      system bookworm apparmor
      add_kernel bullseye
      ;;
    selinux)
      system trixie linux-image-cloud-amd64 selinux-policy-default policycoreutils
      sed -i '/sandbox_image/a\  enable_selinux = true' "$root/etc/containerd/config.toml"
      enforce_selinux default
      ;;
    cri-o)
      system trixie linux-image-cloud-amd64 apparmor
      add_cri_o
      ;;
    cri-o-selinux)
      system trixie linux-image-cloud-amd64 policycoreutils
      add_cri_o
      add_policy
      enforce_selinux targeted
      ;;
    *) echo "There is no guest named $name." >&2; exit 2 ;;
  esac
  cp "$root"/boot/vmlinuz-* "$work/kernel"
  cp "$root"/boot/initrd.img-* "$work/initrd"
  truncate --size 8G "$work/disk"
  mke2fs -q -t ext4 -d "$root" "$work/disk"
  rm -r --one-file-system "$root"
}

inputs=$(cd "$here" && find . ${cri_o:+"$cri_o"} ${policy:+"$policy"} -type f -print0 | sort -z |
  xargs -0 sha256sum ${kubelet:+"$kubelet"} | sha256sum)
command=(guest)
[[ $name != emulator ]] || command=(unpack_qemu "qemu-system-x86 qemu-utils" qemu-system-x86_64 qemu-img)
build_once "$cache/$name" "$inputs" "${command[@]}"
