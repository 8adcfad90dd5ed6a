#!/bin/sh
# image.sh BUSYBOX DEB SERVER: makes image.cpio in the current folder. It boots this machine's systemd,
# which runs scenario.sh and powers off.
set -eu
here=$(dirname "$0")
mkdir -p root/usr/bin root/usr/lib root/usr/lib64
cd root
mkdir -p etc/systemd/system proc sys dev run tmp var/tmp var/log var/lib/dpkg/info var/lib/dpkg/updates
for folder in bin lib lib64; do ln -s "usr/$folder" "$folder"; done
ln -s bin sbin

# Copies programs, with their libraries.
add() {
    for file in "$@" $(ldd "$@" | grep -o '[[:space:]]/[^ ]*' | sort -u); do
        install -D "$file" ".$file"
    done
}
add /lib/systemd/systemd /lib/systemd/systemd-journald
add /bin/systemctl /bin/journalctl /usr/bin/dpkg /usr/bin/dpkg-deb /usr/bin/dpkg-split /bin/tar /bin/dash
ln -s dash bin/sh
install -D "$(cc -print-file-name=libgcc_s.so.1)" lib/libgcc_s.so.1
install -D "$(cc -print-file-name=libm.so.6)" lib/libm.so.6
cp "$1" bin/busybox
# There is no kill: a minimal Debian has none outside the shell.
for tool in cat cp diff grep ln mkdir mount rm sed sleep switch_root wget reboot cut; do
    ln -s busybox "bin/$tool"
done
mkdir -p lib/systemd/system
for unit in basic.target sysinit.target sockets.target shutdown.target systemd-journald.service \
    systemd-journald.socket systemd-journald-dev-log.socket; do
    cp "/lib/systemd/system/$unit" lib/systemd/system
done
echo 'ID=debian' > etc/os-release
echo 'root:x:0:0::/:/bin/sh' > etc/passwd
echo 'root:x:0:' > etc/group
: > etc/machine-id

cp "$2" fnpmu.deb
cp "$here/scenario.sh" .
strip -o usr/bin/server "$3"
mkdir -p usr/lib/debug/.build-id/ab
objcopy --only-keep-debug "$3" usr/lib/debug/.build-id/ab/cdef01.debug
cat > etc/systemd/system/scenario.service <<'END'
[Unit]
Wants=systemd-journald.service
After=systemd-journald.service
[Service]
ExecStart=/bin/sh -c 'sh -ex /scenario.sh || journalctl --no-pager -n 80; reboot -f'
StandardOutput=file:/dev/console
END
# A service's mount namespace cannot be made from the kernel's first root.
cat > init <<'END'
#!/bin/sh
mkdir /new
mount -t tmpfs -o mode=755 root /new
cp -a /bin /sbin /etc /lib* /usr /var /proc /sys /dev /run /tmp /fnpmu.deb /scenario.sh /new
exec switch_root /new /lib/systemd/systemd --unit=scenario.service
END
chmod +x init
chmod 1777 tmp var/tmp
find . | cpio -o --quiet --format=newc --owner=0:0 > ../image.cpio
