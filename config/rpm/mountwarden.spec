# scripts/package lays out the files, and defines the macros that begin with mw_.

# The programs are static and stripped, and may be for another machine.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
# What every rpm can read, and the same bytes from the same input.
%global _binary_payload w6.gzdio
%global _buildhost localhost
%global clamp_mtime_to_source_date_epoch 1
%global use_source_date_epoch_as_buildtime 1

Name: mountwarden
Version: %{mw_version}
Release: %{mw_release}
Summary: Mount and privilege policy for a node's containers
License: Apache-2.0
AutoReqProv: no

%description
An OCI hook and runtime shim for containerd, CRI-O and podman. It refuses
privilege when a container starts, and supplies the small thing that it was
wanted for: a FUSE mount, a writable log, a volume that survives its driver.

Installing this package changes no engine. "mountwarden install" does that.

%install
cp -a "%{mw_root}/." "%{buildroot}"

%post
# The .deb's own scripts follow, with the argument that dpkg would give them.
set -- configure
%include config/deb/postinst

%preun
# This counts the versions that will be left, so it is 1 in an upgrade.
[ "$1" = 0 ] || exit 0
set -- remove
%include config/deb/prerm

%files
%license /usr/share/licenses/mountwarden
%doc /usr/share/doc/mountwarden
/usr/bin/kubectl-mountwarden
/usr/bin/mountwarden
/usr/lib/mountwarden
/usr/lib/systemd/system/*
/usr/share/bash-completion/completions/*
/usr/share/fish/vendor_completions.d/*
/usr/share/man/man1/*
/usr/share/zsh/site-functions/*
