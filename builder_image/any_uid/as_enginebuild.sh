#!/bin/sh
# Stands in the place of ssh and of sshd, and shows them the present uid as the user enginebuild.
# Both refuse a uid that has no passwd entry, and the entry that CRI-O adds for one has no login shell.
set -eu
NSS_WRAPPER_PASSWD=$(mktemp)
{
  echo "enginebuild:*:$(id -u):$(id -g)::/home/enginebuild:/bin/sh"
  grep -v '^enginebuild:' /etc/passwd
} >"$NSS_WRAPPER_PASSWD"
export NSS_WRAPPER_PASSWD NSS_WRAPPER_GROUP=/etc/group LD_PRELOAD="libnss_wrapper.so${LD_PRELOAD:+:$LD_PRELOAD}"
exec "$(readlink -f "$0").distrib" "$@"
