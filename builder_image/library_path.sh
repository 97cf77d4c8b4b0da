#!/bin/sh
# Registers with the loader the libraries that NVIDIA's image names only in a shell's start-up file. Run from a Dockerfile.
set -eu

{
  printf '%s\n' /usr/local/tensorrt/lib /usr/local/cuda/lib64 /usr/local/ucx/lib \
    "/opt/nvidia/nvda_nixl/lib/$(uname -m)-linux-gnu" /opt/nvidia/nvda_nixl/lib64
  # Any other that the file adds, but never a libcuda: which one fits depends on the node's driver.
  env -u LD_LIBRARY_PATH BASH_ENV="${ENV:-/etc/shinit_v2}" bash -c 'printf "\n%s\n" "$LD_LIBRARY_PATH"' |
    tail -n 1 | tr : '\n' | grep '^/' | grep -vE '/(compat|stubs)(/|$)' || true
} >/etc/ld.so.conf.d/enginebuild.conf
ldconfig
