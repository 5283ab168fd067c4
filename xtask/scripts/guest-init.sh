#!/busybox sh
# shellcheck shell=dash
#
# The first process of a guest. Builds a root file system in memory around the host's /usr, then
# hands over to the job, or to systemd, which runs the job as a service.
#
# Any failure ends this process. The kernel then panics, QEMU exits, and xtask shows the console.

set -eu
/busybox mkdir -p /bin /dev /proc
/busybox mount -t proc proc /proc
/busybox mount -t devtmpfs devtmpfs /dev
/busybox --install -s /bin

# Written by xtask for this boot.
# shellcheck source=/dev/null
. /skeleton/guest/settings
: "${checkout:?}" "${target:?}" "${layers:?}" "${system_layer:?}" "${init:?}" "${cgroups:?}"
PATH=/bin

root=/new-root

mount_at() {
    local place=$1
    shift
    mkdir -p "$place"
    mount "$@" "$place"
}

# Nothing that the guest reads changes under it, so it may cache as much as it likes.
mount_share() {
    mount_at "$2" -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 "$1"
}

build_root() {
    mount_at $root -t tmpfs -o mode=755 tmpfs
    cp -a /skeleton/. $root
    for directory in bin sbin lib lib64; do
        ln -s usr/$directory $root/$directory
    done
    mkdir -p $root/root $root/var/lib $root/var/log
    mkdir -m 1777 $root/var/tmp
    ln -s /run $root/var/run
    ln -s /proc/self/mounts $root/etc/mtab

    mount_share usr /host/usr
    mount_share target /host/target
    mount_at /changes -t tmpfs tmpfs
    mkdir /changes/upper /changes/work
    local lower=
    for layer in $layers; do
        lower=$lower/host/target/$layer/usr:
    done
    mount_at $root/usr -t overlay \
        -o "lowerdir=$lower/host/usr,upperdir=/changes/upper,workdir=/changes/work" overlay

    mount_at $root/proc -t proc proc
    mount_at $root/sys -t sysfs sysfs
    mount_at $root/sys/fs/bpf -t bpf bpf
    mount_at $root/dev -t devtmpfs devtmpfs
    mount_at $root/dev/pts -t devpts -o gid=5,mode=620,ptmxmode=666 devpts
    mount_at $root/dev/shm -t tmpfs tmpfs
    mount_at $root/run -t tmpfs -o mode=755 tmpfs
    mount_at $root/tmp -t tmpfs -o size=75% tmpfs
    ln -s /proc/self/fd /dev/fd
    ln -s fd/0 /dev/stdin
    ln -s fd/1 /dev/stdout
    ln -s fd/2 /dev/stderr

    # These come last because they may lie below /tmp.
    mount_share alternatives $root/etc/alternatives
    mount_share checkout "$root$checkout"
    mount_at "$root$target" -o bind /host/target
}

write_etc() {
    hostname guest
    hostname > $root/etc/hostname
    echo '127.0.0.1 localhost guest' > $root/etc/hosts
    printf '%s\n' root:x:0:0::/root:/bin/sh messagebus:x:100:100::/:/bin/false \
        nobody:x:65534:65534::/:/bin/false > $root/etc/passwd
    printf '%s\n' root:x:0: tty:x:5: messagebus:x:100: nogroup:x:65534: > $root/etc/group
    # Without this file systemd sees a first boot, and enables every unit that it can find.
    : > $root/etc/machine-id
}

mount_cgroups() {
    local base=$root/sys/fs/cgroup
    if [ "$cgroups" = v2 ]; then
        mount_at $base -t cgroup2 cgroup2
        return
    fi
    mount_at $base -t tmpfs -o mode=755 tmpfs
    mount_at $base/unified -t cgroup2 cgroup2
    for controllers in cpu,cpuacct blkio freezer pids; do
        mount_at $base/$controllers -t cgroup -o $controllers cgroup
    done
}

# Hides the host's units and generators, and brings back only what a service expects to exist.
choose_units() {
    for directory in lib/systemd/system lib/systemd/system-generators local/lib/systemd; do
        mount_at $root/usr/$directory -t tmpfs -o mode=755 tmpfs
    done
    cd "/host/target/$system_layer/usr/lib/systemd/system"
    cp ./*.target ./*.slice dbus.service dbus.socket systemd-journald.service \
        systemd-journald.socket systemd-journald-dev-log.socket \
        $root/guest/job.service $root/usr/lib/systemd/system
    cd /
    mkdir -p $root/etc/systemd/system
}

find /modules -name '*.xz' -exec unxz {} +
for module in /modules/*; do
    insmod "$module"
done
build_root
write_etc
ip link set lo up
# Other modules load on demand, through the same modprobe.
chroot $root /sbin/modprobe --all loop ext4 veth fuse

if [ "$init" = systemd ]; then
    choose_units
    exec switch_root $root /usr/lib/systemd/systemd --unit=job.service
fi
mount_cgroups
exec switch_root $root /guest/job
