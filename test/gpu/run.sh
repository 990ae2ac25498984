#!/bin/bash
# `npm run test:gpu`: the tests that need a GPU. Arguments go to pytest.
#   --bundle FILE   packs the tests, the benchmark and all that they run, for a GPU host without Node
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=test/gpu/prepare.sh
source test/gpu/prepare.sh

if [[ ${1-} == --bundle ]]; then
  build
  mkdir -p build/gpu/bin
  cp "$(command -v runc)" build/gpu/bin/
  exec tar --create --auto-compress --file "$2" --exclude __pycache__ \
    --transform 's,^,gpuslice-gpu-tests/,' dist/gpuslice build/gpu test/gpu test/bench README.md
fi

enter test/gpu/run.sh "$@"
pytest=(python3 -m pytest -p no:cacheprovider --rootdir test/gpu -q -rsP --tb=short)
parallel=()
python3 -c 'import xdist' 2>/dev/null && parallel=(-n 6)
(($# == 0)) || exec "${pytest[@]}" "$@"
status=0
all_but_swap=(test/gpu --ignore-glob='*/test_swap*')
"${pytest[@]}" "${all_but_swap[@]}" -m 'not alone' "${parallel[@]}" || status=1
"${pytest[@]}" "${all_but_swap[@]}" -m alone || status=1
# Swap goes from its smallest round trip on, and stops at the first that fails.
"${pytest[@]}" test/gpu/test_swap.py -x || exit 1
"${pytest[@]}" test/gpu/test_swap_frameworks.py "${parallel[@]}" || status=1
exit $status
