#!/bin/sh
# Run by dpkg and rpm after an installation or an upgrade. No engine's config changes here.
set -e

# Renew the engines' copies of the wrapper, by rename, since they may be running.
for settings in /usr/local/libexec/gpuslice/*/gpuslice-runtime.conf; do
  grep -qsx hook=/usr/bin/gpuslice "$settings" || continue
  wrapper=${settings%.conf}
  install -m 755 /usr/bin/gpuslice-runtime "$wrapper.new"
  mv -f "$wrapper.new" "$wrapper"
done

if [ -d /run/systemd/system ]; then
  systemctl daemon-reload || true
  systemctl try-restart gpuslice-agent.service || true
fi
