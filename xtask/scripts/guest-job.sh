#!/bin/sh
# Runs the command that a guest was booted for, reports how it ended, and stops the guest.
#
# The second serial port carries the command's output and the third its exit status, so that
# neither it nor the kernel, which has the first, can garble the result.

# Written by xtask for this boot: the environment, the directory, and the command as "$@".
# shellcheck source=/dev/null
. /guest/settings

# Holding the port open keeps its settings.
exec 3> /dev/ttyS1
stty raw -echo 115200 <&3

# The command writes to a pipe, as it does on the host. On a terminal, some tools start a pager.
mkfifo /guest/output
cat /guest/output >&3 &
relay=$!
(cd "${directory:?}" && exec "$@") < /dev/null > /guest/output 2>&1 3>&-
status=$?

# A daemon that the command left behind keeps the pipe open, so the end of file may never come.
(sleep 5 && kill $relay) &
wait $relay
# Changing a terminal's settings waits until its output has been sent.
stty drain raw <&3

echo $status > /dev/ttyS2
# QEMU exits on a reset. This one waits for no process and no disk, whatever state they are in.
echo b > /proc/sysrq-trigger
