#!/bin/bash
# check.sh CLONE TAG...: compares the limiter's declarations with those releases in a git clone of
# NVIDIA's open-gpu-kernel-modules. It only reads their headers, and builds nothing.
set -euo pipefail
if (($# < 2)); then
  echo "usage: $0 CLONE TAG..." >&2
  exit 2
fi
here=$(dirname "$0")
clone=$1
shift
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
for name in nvidia nvidia_swap; do
  sed -E '/#include "/d; s/\b(NV[0-9A-Z]*|UVM|KEPLER|nv)_/OUR_&/g' \
    "$here/../../native/limiter/rm/$name.h" >"$scratch/our_$name.h"
  sed -nE 's/^#define OUR_(\w+) .*/VALUE(\1);/p' "$scratch/our_$name.h" >"$scratch/${name}_values.h"
done

folders=(src/common/sdk/nvidia/inc src/nvidia/arch/nvalloc/unix/include kernel-open/common/inc
  kernel-open/nvidia-uvm)
first_with_swap=550.54
status=0
for tag; do
  mkdir -p "$scratch/$tag"
  git -C "$clone" archive "$tag" "${folders[@]}" | tar -x -C "$scratch/$tag"
  layouts=layouts.inc
  if printf '%s\n' "$first_with_swap" "$tag" | sort --check=quiet --version-sort; then
    layouts=swap-layouts.inc
  fi
  if cc -fsyntax-only -w -I"$scratch" "${folders[@]/#/-I$scratch/$tag/}" -x c "$here/$layouts"; then
    echo "$tag: agrees with $layouts"
  else
    echo "$tag: DIFFERS"
    status=1
  fi
done
exit $status
