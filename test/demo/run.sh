#!/bin/bash
# `npm run demo`: sets the machine up, builds gpuslice, and plays the scenes of demo.ts.
set -euo pipefail
cd "$(dirname "$0")/../.."
PATH=$PATH:/usr/sbin:/sbin

if ((EUID != 0)); then
  echo "The demo starts containers, which takes root: sudo env \"PATH=\$PATH\" npm run demo" >&2
  exit 1
fi

GPUSLICE_PREPARE=test/sim test/prepare.sh
echo "Building dist/gpuslice"
npm run --silent build >/dev/null
# The slices' mounts stay in a namespace of the demo's own.
exec unshare --mount node_modules/.bin/tsx test/demo/demo.ts "$@"
