#!/bin/busybox sh
# A guest's first process.
export PATH=/bin
busybox mkdir -p /proc /sys /dev /tmp
busybox mount -t proc proc /proc
busybox --install -s /bin
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t tmpfs tmpfs /tmp
mount -t cgroup2 cgroup2 /sys/fs/cgroup
ip link set lo up

echo "Linux $(uname -rm)"
# The tests run one at a time, because some change the system.
env FNPMU_TEST_GUEST=/programs FNPMU_TEST_BINARY=/bin/fnpmu $(cat /variables) \
    probes --test-threads=1 $(cat /arguments) </dev/null
reboot -f
