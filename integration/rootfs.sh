#!/usr/bin/env bash
# Fills DIR with an image layer, from the Debian packages that this machine has installed.
#
#   integration/rootfs.sh base|fuse|rclone|s3fs|supplies DIR
set -euo pipefail
umask 022
mkdir -p "$2"
cd "$2"

add_programs() {
  local program library
  for program; do
    program=$(command -v "$program")
    install -D "$program" "usr/bin/${program##*/}"
    for library in $(ldd "$program" | grep -o '/[^ ]*'); do
      install -D "$library" ".$library"
    done
  done
}

base() {
  local applet
  mkdir -p bin etc/nginx mnt run tmp var/log/nginx
  chmod 1777 tmp
  install /bin/busybox bin/busybox
  for applet in $(bin/busybox --list); do
    [[ -e bin/$applet ]] || ln -s busybox "bin/$applet"
  done
  printf '%s\n' root:x:0:0::/:/bin/sh www-data:x:33:33::/:/bin/sh app:x:1001:1001::/tmp:/bin/sh >etc/passwd
  printf '%s\n' root:x:0: adm:x:4: www-data:x:33: app:x:1001: >etc/group

  add_programs nginx
  # The owners and modes that Debian's package gives them.
  chown 0:4 var/log/nginx
  install -o 33 -g 4 -m 640 /dev/null var/log/nginx/access.log
  install -o 33 -g 4 -m 640 /dev/null var/log/nginx/error.log
  echo 'from the image' >var/log/build.log
  cat >etc/nginx/nginx.conf <<'CONF'
daemon off;
user www-data;
pid /dev/shm/nginx.pid;
error_log /var/log/nginx/error.log;
events {}
http {
  access_log /var/log/nginx/access.log;
  client_body_temp_path /dev/shm/body;
  fastcgi_temp_path /dev/shm/fastcgi;
  proxy_temp_path /dev/shm/proxy;
  scgi_temp_path /dev/shm/scgi;
  uwsgi_temp_path /dev/shm/uwsgi;
  server { listen 8080; return 200 "hello from nginx\n"; }
}
CONF
}

fuse() {
  # bindfs is built on libfuse 2, and squashfuse on libfuse 3.
  add_programs bindfs squashfuse
  # glibc loads this one at run time, to cancel threads.
  local unwinder
  unwinder=$(ldconfig -p | awk '$1 == "libgcc_s.so.1" && !found++ { print $NF }')
  install -D "$unwinder" ".$unwinder"
  mkdir -p srv/files
  echo 'served over FUSE' >srv/files/greeting
  mksquashfs srv/files srv/files.squashfs -quiet -no-progress
}

# For the pods that do without a root init container.
supplies() {
  add_programs buildah fuse-overlayfs newgidmap newuidmap perl socat
  cp usr/bin/socat usr/bin/vpn
  setcap cap_net_admin+ep usr/bin/vpn
  # As in buildah's own image.
  setcap cap_setgid+ep usr/bin/newgidmap
  setcap cap_setuid+ep usr/bin/newuidmap
  mkdir -p etc/containers var/tmp
  echo app:100000:65536 | tee etc/subuid >etc/subgid
  chmod 1777 var/tmp
  echo '{"default": [{"type": "insecureAcceptAnything"}]}' >etc/containers/policy.json
}

case $1 in
  base) base ;;
  fuse) fuse ;;
  rclone) add_programs rclone ;;
  s3fs) add_programs s3fs ;;
  supplies) supplies ;;
  *) echo "usage: rootfs.sh base|fuse|rclone|s3fs|supplies DIR" >&2; exit 2 ;;
esac
