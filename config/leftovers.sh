#!/bin/sh
# Left by the chart's uninstall. It removes the pass-through, and itself, once no container calls that.
set -u
exec 9>/run/mountwarden-install.lock
flock 9 || exit

# If this has changed, mountwarden has been installed again.
ledger=/var/lib/mountwarden/installed.json
if [ "$(cat "$ledger")" = "$(printf %s @LEDGER@)" ]; then
  cat /dev/null @RECORDS@ 2>/dev/null | grep -qF bin/mountwarden
  [ $? = 1 ] || exit 0
  # These had a container that was yet to start.
  for sandbox in '' @SANDBOXES@; do
    [ ! -e "$sandbox" ] || exit 0
  done
  rm -f @PROGRAMS@ "$ledger" || exit
fi
rm -f @OWN@
rmdir @DIRS@ 2>/dev/null
if [ -d /run/systemd/system ]; then
  systemctl stop mountwarden-leftovers.timer
  systemctl daemon-reload
fi
