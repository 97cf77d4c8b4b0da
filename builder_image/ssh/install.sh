#!/bin/sh
# Adds the builder's user, and the ssh client and server that mpirun needs to span pods. Run from a Dockerfile.
set -eu
here=$(dirname "$0")

apt-get update
DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends ca-certificates openssh-client openssh-server
rm -rf /var/lib/apt/lists/* /etc/ssh/ssh_host_*

# Ubuntu's images come with a user 1000.
if other=$(id -un 1000 2>/dev/null); then userdel "$other"; fi
if getent group 1000 >/dev/null; then groupdel "$(getent group 1000 | cut -d: -f1)"; fi
groupadd --gid 1000 enginebuild
useradd --uid 1000 --gid 1000 --create-home --shell /bin/sh --password '*' enginebuild

install -D -m 644 "$here/ssh_config" /etc/ssh/ssh_config
install -D -m 644 "$here/sshd_config" /etc/enginebuild/sshd_config
# An ssh session does not inherit the image's environment, and mpirun's remote daemon needs it to start.
{
  printf SetEnv
  for name in HOME PATH LD_LIBRARY_PATH OPAL_PREFIX CUDA_HOME; do
    if value=$(printenv "$name"); then printf ' "%s=%s"' "$name" "$value"; fi
  done
  echo
} >>/etc/enginebuild/sshd_config
