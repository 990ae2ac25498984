#!/bin/bash
# Takes promtool from Debian's prometheus package, whose installation would start a server.
set -euo pipefail

cache=${GPUSLICE_TEST_CACHE:-$HOME/.cache/gpuslice-tests}
[[ -x $cache/promtool ]] && exit 0

mkdir -p "$cache"
work=$(mktemp -d "$cache/.download.XXXXXX")
trap 'rm -rf "$work"' EXIT
cd "$work"
apt=(apt-get -qq -o Acquire::Retries=3 -o APT::Sandbox::User="$(id -un)")
"${apt[@]}" download prometheus || { "${apt[@]}" update && "${apt[@]}" download prometheus; }
dpkg -x ./*.deb root
mv root/usr/bin/promtool "$cache/promtool"
