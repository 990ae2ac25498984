#!/bin/sh
# npm's `prepare` step: builds the executable for `npm pack`, and for an install from git.
set -e

# For `npm install -g GIT-URL`, npm 11 runs `npm install` in a temporary clone to fetch the build
# tools, but leaves "global" set. So it fetches none, and links the clone into the place where it
# is about to unpack the real package.
if [ ! -d node_modules ]; then
  npm ci --global=false --location=project --prefix=. --include=dev --ignore-scripts --no-audit
fi
case $PWD in
*/_cacache/tmp/git-clone*)
  # This step runs again just before npm packs the clone, then without _PACOTE_NO_PREPARE_.
  installed=${npm_config_global_prefix:-}/lib/node_modules/gpuslice
  if [ -L "$installed" ] && [ "$(readlink -f "$installed")" = "$(pwd -P)" ] &&
    [ -z "${_PACOTE_NO_PREPARE_:-}" ]; then
    rm "$installed"
    mkdir "$installed"
  fi
  ;;
esac

node_modules/.bin/tsx packaging/build.ts
