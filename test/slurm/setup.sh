#!/bin/bash
# Makes a Debian 12 and a Debian 13 with Slurm in the test cache, and fetches Apptainer.
set -euo pipefail
PATH=$PATH:/usr/sbin

cache=${GPUSLICE_TEST_CACHE:-$HOME/.cache/gpuslice-tests}/slurm
packages=slurmctld,slurmd,slurm-client,libslurm-dev,munge,gcc,libc6-dev,runc
# Jobs have a QOS only where Slurm keeps accounts, and that takes a database.
declare -A more=([bookworm]=",slurmdbd,mariadb-server-core" [trixie]="")

# shellcheck disable=SC2016 # apt expands it
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' 2>/dev/null | sed -n 1p) || true
if [[ -z $mirror ]] || ((EUID != 0)) || ! command -v debootstrap >/dev/null; then
  echo "The Slurm tests need root, debootstrap and Debian's archive."
  exit 0
fi

# once NAME COMMAND...: the command fills $cache/NAME.
once() {
  local target=$cache/$1
  shift
  [[ -e $target/complete ]] && return
  echo "Making $target"
  rm -rf --one-file-system "$target"
  "$@" >"$target.log" 2>&1 || { tail "$target.log" >&2 && return 1; }
  touch "$target/complete"
}

mkdir -p "$cache"
jobs=()
for suite in bookworm trixie; do
  # In its own namespace, so that an interrupted run leaves no mounts behind.
  once "$suite" unshare --mount debootstrap --variant=minbase --include="$packages${more[$suite]}" \
    "$suite" "$cache/$suite" "$mirror" &
  jobs+=($!)
done
if command -v micromamba >/dev/null; then
  once apptainer micromamba create --quiet --yes --prefix "$cache/apptainer" \
    --override-channels --channel conda-forge apptainer=1.4 &
  jobs+=($!)
fi

status=0
for job in "${jobs[@]}"; do wait "$job" || status=1; done
exit "$status"
