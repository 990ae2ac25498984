#!/bin/bash
# Fetches glibc 2.17, the oldest that an image may have, from conda-forge into the test cache.
set -euo pipefail

target=${GPUSLICE_TEST_CACHE:-$HOME/.cache/gpuslice-tests}/glibc-2.17
[[ -e $target/complete ]] && exit 0
if [[ $(uname -m) != x86_64 ]] || ! command -v micromamba >/dev/null; then
  echo "The test on glibc 2.17 needs micromamba and x86-64."
  exit 0
fi
rm -rf "$target"
micromamba create --quiet --yes --prefix "$target" --override-channels --channel conda-forge \
  sysroot_linux-64=2.17
touch "$target/complete"
