#!/bin/bash
# `npm run bench`: needs root and a GPU that nothing else is using. `-- --help` lists its parts.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=test/gpu/prepare.sh
source test/gpu/prepare.sh

enter test/bench/run.sh "$@"
PYTHONPATH=test/gpu exec python3 test/bench/bench.py "$@"
