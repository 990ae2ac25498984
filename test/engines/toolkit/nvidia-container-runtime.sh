#!/bin/sh
# A fake of NVIDIA's runtime: edits the config on `create`, then becomes the first program in
# the toolkit's `runtimes` that exists.
case " $* " in
*" create "*) toolkit-step edit-config "$@" || exit ;;
esac

runtimes=$(sed -n 's/^runtimes = //p' /etc/nvidia-container-runtime/config.toml | tr -d '[]",')
for runtime in $runtimes; do
  command -v "$runtime" >/dev/null && exec "$runtime" "$@"
done
exit 1
