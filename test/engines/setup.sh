#!/bin/bash
# Unpacks the engines and daemons that the tests run, from Debian's archive into the test cache.
# Nothing is installed on the host, and root is not needed.
set -euo pipefail

cache=${GPUSLICE_TEST_CACHE:-$HOME/.cache/gpuslice-tests}/engines
keyring=/usr/share/keyrings/debian-archive-keyring.gpg

# shellcheck disable=SC2016 # apt expands it
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' 2>/dev/null | sed -n 1p) || true
if [[ -z $mirror || ! -f $keyring ]]; then
  echo "The engine tests take their engines from Debian's archive, which this machine does not use."
  exit 0
fi

# unpack NAME SUITE PACKAGE...
unpack() {
  local target=$cache/$1 suite=$2 work
  shift 2
  [[ -d $target ]] && return
  work=$(mktemp -d "$cache/.download.XXXXXX")
  mkdir -p "$work"/{lists/partial,parts,root}
  echo "deb [signed-by=$keyring] $mirror $suite main" >"$work/sources.list"
  local apt=(apt-get -qq -o Acquire::Retries=3 -o APT::Sandbox::User="$(id -un)"
    -o Dir::Etc::SourceList="$work/sources.list" -o Dir::Etc::SourceParts="$work/parts"
    -o Dir::State::Lists="$work/lists" -o Dir::State::Status=/dev/null -o Dir::Cache="$work")
  "${apt[@]}" update
  (cd "$work" && "${apt[@]}" download "$@")
  for deb in "$work"/*.deb; do dpkg -x "$deb" "$work/root"; done
  mv -T "$work/root" "$target"
  rm -rf "$work"
}

mkdir -p "$cache"
unpack docker-26 trixie docker.io docker-cli docker-compose containerd
unpack docker-20 bookworm docker.io containerd
unpack containerd-2 forky containerd
unpack logins bookworm openssh-server sudo
