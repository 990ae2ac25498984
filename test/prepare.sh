#!/bin/bash
# Gets a fresh machine ready for the tests: npm's packages, the Debian packages in every
# apt-packages.txt under test/ (and any named as arguments), then every setup.sh there.
# What cannot be had is reported, and the tests that need it skip. In CI it is a failure.
set -euo pipefail
cd "$(dirname "$0")/.."
directory=${GPUSLICE_PREPARE:-test} # the demo names a smaller one

go_without() {
  echo "$1" >&2
  [[ ${CI:-} != true ]]
}

install_debian_packages() {
  local package missing=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    go_without "Not root, so some tests will skip. They need: apt-get install ${missing[*]}"
    return
  fi

  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300
    -o Acquire::Retries=3 -o Dpkg::Use-Pty=0)
  local install=("${apt[@]}" install -y --no-install-recommends --no-remove)
  echo "Installing ${missing[*]}"
  "${apt[@]}" update || echo "Some package lists could not be updated." >&2
  "${install[@]}" "${missing[@]}" >/dev/null && return
  for package in "${missing[@]}"; do
    "${install[@]}" "$package" >/dev/null || go_without "Cannot install $package."
  done
}

mapfile -t packages < <(find "$directory" -name apt-packages.txt -exec grep -ho '^[^# ]\+' {} + | sort -u)
if command -v apt-get >/dev/null; then
  install_debian_packages "${packages[@]}" "$@"
else
  go_without "No apt-get here, so tests may skip. They use Debian's ${packages[*]}"
fi

[[ -d node_modules ]] || npm ci --ignore-scripts --no-audit --no-fund

mapfile -t scripts < <(find "$directory" -name setup.sh | sort)
for script in "${scripts[@]}"; do
  bash "$script" || go_without "$script failed, so some tests will skip."
done
