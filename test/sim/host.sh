#!/bin/bash
# host.sh SCRATCH BUILD VERSION MINOR...
# Run in new mount and network namespaces. Makes them a host with NVIDIA's driver installed, on
# which nothing written to /etc, /usr, /var, /run or /dev outlasts the test. Then becomes the driver.
set -euo pipefail
scratch=$1 build=$2 version=$3
shift 3

if [[ $(readlink /proc/self/ns/mnt) == "$(readlink /proc/$PPID/ns/mnt)" ]]; then
  echo "host.sh: start it with unshare --mount --net" >&2
  exit 2
fi

mount -t tmpfs -o mode=755 scratch "$scratch"
for name in etc usr var; do
  mkdir "$scratch/$name" "$scratch/$name.work"
  mount -t overlay overlay "/$name" \
    -o "lowerdir=/$name,upperdir=$scratch/$name,workdir=$scratch/$name.work"
done
# Engines put overlays in their stores, and an overlay cannot be another's upper layer.
for store in /run /var/lib/{docker,containerd,containers}; do
  mkdir -p "$store"
  mount -t tmpfs -o mode=755 tmpfs "$store"
done
mkdir -m 1777 /run/lock

dev=$scratch/dev
mkdir "$dev"
mount -t tmpfs -o mode=755 dev "$dev"
mkdir "$dev"/{pts,shm}
cp -a /dev/{null,zero,full,random,urandom,tty,fd,stdin,stdout,stderr} "$dev"
mount -t devpts -o newinstance,ptmxmode=666,mode=620,gid=5 devpts "$dev/pts"
ln -s pts/ptmx "$dev/ptmx"
mount -t tmpfs shm "$dev/shm"
install -m 666 /dev/null "$dev/nvidiactl"
install -m 666 /dev/null "$dev/nvidia-uvm"
for minor; do
  mknod -m 666 "$dev/nvidia$minor" c 195 "$minor"
done
mount --move "$dev" /dev

libraries=/usr/lib/$(uname -m)-linux-gnu
for name in libcuda libnvidia-ml; do
  rm -f "$libraries/$name".so*
  cp "$build/$name.so.1" "$libraries/$name.so.$version"
  ln -s "$name.so.$version" "$libraries/$name.so.1"
done
cp --remove-destination "$build"/{nvidia-smi,gpu-client} /usr/bin
ldconfig -X

busybox ip link set lo up
# crun refuses a host that mounts both versions of cgroups.
if mountpoint -q /sys/fs/cgroup/unified; then
  umount /sys/fs/cgroup/unified
fi
# Engines expect a shared root, as systemd leaves it. It has no peer outside this namespace.
mount --make-rshared /

exec "$build/gpu-sim" serve
