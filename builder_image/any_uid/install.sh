#!/bin/sh
# Lets ssh and sshd run under any uid, as OpenShift assigns them. Run from a Dockerfile, after ssh/install.sh.
set -eu

apt-get update
DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends libnss-wrapper
rm -rf /var/lib/apt/lists/*

# The job's keys are mounted under it, and Ubuntu closes a home to other users.
chmod 755 /home/enginebuild
for program in /usr/bin/ssh /usr/sbin/sshd; do
  dpkg-divert --local --rename --divert "$program.distrib" "$program"
  install -m 755 "$(dirname "$0")/as_enginebuild.sh" "$program"
done
