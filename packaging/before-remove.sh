#!/bin/sh
# Run by dpkg and rpm before the files go. An engine left calling a missing hook would start no
# GPU container at all.
set -e

# dpkg says "remove", and rpm that 0 versions will be left. Anything else is an upgrade.
[ "$1" = remove ] || [ "$1" = 0 ] || exit 0

for engine in docker containerd podman; do
  grep -qsx hook=/usr/bin/gpuslice "/usr/local/libexec/gpuslice/$engine/gpuslice-runtime.conf" ||
    continue
  /usr/bin/gpuslice uninstall "$engine" || echo "Take gpuslice out of $engine's config by hand." >&2
done

# Slurm's list of plugins is often one file for the whole cluster, so one node must not edit it.
for plugin in /usr/local/libexec/gpuslice/slurm/*.so; do
  [ ! -e "$plugin" ] || echo "Slurm's plugin needs gpuslice: take it out of plugstack.conf." >&2
done

if [ -d /run/systemd/system ]; then
  systemctl disable --now gpuslice-agent.service || true
fi
