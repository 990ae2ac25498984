#!/bin/bash
# Every static check, on the whole tree or on the files and folders given.
set -uo pipefail
cd "$(dirname "$0")/.." || exit
PATH=$PWD/node_modules/.bin:$PATH:${GPUSLICE_TEST_CACHE:-$HOME/.cache/gpuslice-tests}/ruff/bin

mapfile -t tree < <(git ls-files --cached --others --exclude-standard -- "$@")
if ((${#tree[@]} == 0)); then
  echo "git lists no files to check; run this in a clone." >&2
  exit 1
fi
failed=()

# check PATTERN COMMAND...: runs the command on the files whose names match, if there are any.
check() {
  local pattern=$1 file files=()
  shift
  for file in "${tree[@]}"; do [[ -f $file && $file =~ $pattern ]] && files+=("$file"); done
  ((${#files[@]})) || return 0
  echo "== $1"
  "$@" "${files[@]}" || failed+=("$1")
}

types() { tsc; }

# A folder whose C needs more flags than these lists them, one a line, in tidy-flags.txt.
tidy() {
  # shellcheck disable=SC2016 # the inner shell expands it
  printf '%s\0' "$@" | xargs -0 -n 1 -P "$(nproc)" sh -c '
    clang-tidy --quiet "$0" -- -std=gnu11 -D_GNU_SOURCE -Wall -Wextra -fno-caret-diagnostics \
      -Inative -Itest $(cat "$(dirname "$0")/tidy-flags.txt" 2>/dev/null)'
}

check '\.(ts|m?js|json|md|ya?ml)$' prettier --log-level warn --check
check '^(hook|packaging)/.*\.ts$' types
check '\.(ts|m?js)$' eslint --max-warnings 0
check '\.(c|h|cu)$' clang-format --dry-run --Werror
check '\.c$' tidy
check '\.sh$|^\.ci/run$' shellcheck --external-sources
check '\.py$' ruff check --quiet --no-cache --line-length 100
check '\.py$' ruff format --quiet --no-cache --line-length 100 --diff

if ((${#failed[@]})); then
  echo "Failed: ${failed[*]}" >&2
  exit 1
fi
