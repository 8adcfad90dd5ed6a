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
# One at a time, because some tests change the system.
FNPMU_TEST_GUEST=/programs FNPMU_TEST_BINARY=/bin/fnpmu \
    probes --ignored --exact --test-threads=1 --color=never $(cat /tests) </dev/null
reboot -f
