#!/bin/sh
# Runs the program of this script's name from the unpacked packages around it. The library path is
# set here, and not for a whole test, so that no other program picks up these libraries.

root=${0%/*}/..
libraries=$root/usr/lib
# fio links against Ceph, which keeps a library in a directory of its own.
for directory in "$root"/usr/lib/*-linux-gnu "$root"/usr/lib/*-linux-gnu/ceph; do
    libraries=$libraries:$directory
done
for program in "$root"/usr/lib/postgresql/*/bin/"${0##*/}" "$root/usr/sbin/${0##*/}" "$root/usr/bin/${0##*/}"; do
    if [ -x "$program" ]; then
        break
    fi
done
LD_LIBRARY_PATH=$libraries exec "$program" "$@"
