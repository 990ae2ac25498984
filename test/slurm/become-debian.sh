#!/bin/bash
# become-debian.sh ROOT SCRATCH
# Run on a simulated host. Gives it the /usr and /etc of another Debian, and keeps its driver's
# files. A chroot would not do: nothing in one may make a user namespace, as containers must.
set -euo pipefail
root=$1 scratch=$2
libraries=lib/$(uname -m)-linux-gnu

# Slurm resolves no name on a host whose only address is 127.0.0.1.
busybox ip address add 127.0.0.2/8 dev lo

mkdir "$scratch"
mount -t tmpfs -o mode=755 scratch "$scratch"
mkdir -p "$scratch"/{etc,etc.work,usr.work,usr/bin,"usr/$libraries"}
cp -a "/usr/$libraries"/{libcuda,libnvidia-ml}.so* "$scratch/usr/$libraries"
cp -a /usr/bin/{nvidia-smi,gpu-client} "$scratch/usr/bin"
for name in etc usr; do
  mount -t overlay overlay "/$name" \
    -o "lowerdir=$root/$name,upperdir=$scratch/$name,workdir=$scratch/$name.work"
done
ldconfig -X

echo "127.0.0.1 localhost $(hostname)" >/etc/hosts
useradd --uid 1000 --home-dir /run/user/1000 user
install -d -o user -g user /run/user/1000
install -d -m 700 /etc/munge
install -d /run/munge /var/lib/munge /var/log/munge
head -c 128 /dev/urandom | install -m 600 /dev/stdin /etc/munge/munge.key
