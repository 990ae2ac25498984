#!/bin/bash
# Builds the commit that the upgrade and compatibility tests start from, out of this repository's
# history, into the test cache. paths.ts names the result.
set -euo pipefail
cd "$(dirname "$0")/../.."

commit=5e56f3d
target=${GPUSLICE_TEST_CACHE:-$HOME/.cache/gpuslice-tests}/gpuslice-$commit
[[ -x $target/gpuslice ]] && exit 0

if ! git cat-file -e "$commit^{commit}"; then
  echo "The upgrade tests start from a build of commit $commit, which git cannot find here." \
    "In a shallow clone, run \`git fetch --unshallow\`; outside a clone, make one." >&2
  exit 1
fi

mkdir -p "$target"
work=$(mktemp -d "$target/.build.XXXXXX")
trap 'rm -rf "$work"' EXIT
echo "Building commit $commit"
git archive "$commit" | tar -x -C "$work"
cd "$work"
npm ci --include=dev --ignore-scripts --no-audit --no-fund --prefer-offline --loglevel=error
npm run --silent build
mv dist/gpuslice "$target/gpuslice"
