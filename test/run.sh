#!/bin/bash
# `npm test`: sets the machine up, and runs every test that it can. Arguments go to vitest, and
# then only those tests run.
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=$PATH:/usr/sbin:/sbin

test/prepare.sh
(($# == 0)) || exec node_modules/.bin/vitest run "$@"

failed=()
part() {
  echo "== $*"
  "$@" || failed+=("$*")
}

part make -s -C test/native check
part node_modules/.bin/vitest run
if nvidia-smi --list-gpus &>/dev/null; then
  part npm run --silent test:gpu
else
  echo "No GPU here, so the tests in test/gpu did not run; the rest used the simulated driver."
fi

if ((${#failed[@]})); then
  printf 'Failed: %s\n' "${failed[@]}" >&2
  exit 1
fi
