#!/bin/bash
# Runs a command in the cgroup and the namespaces that it would have in a place.
# Usage: enter.sh host|service|container COMMAND...
set -eu
cgroups=/sys/fs/cgroup
place=$1
shift

# join moves this shell to a new cgroup.
join() {
	dir=$(mktemp -d "$cgroups/$place.XXXXXX")
	chmod 755 "$dir"
	echo $$ >"$dir/cgroup.procs"
}

case $place in
host) # shared with other processes, like a login shell's
	join
	exec "$@"
	;;
service) # marked as systemd marks a unit with Delegate=yes
	join
	python3 -c 'import os, sys; os.setxattr(sys.argv[1], "trusted.delegate", b"1")' "$dir"
	exec "$@"
	;;
container) # in three steps, as the parent of a container is outside its cgroup
	exec unshare --mount --pid --fork --mount-proc "$0" container-cgroup "$@"
	;;
container-cgroup)
	join
	exec unshare --cgroup "$0" container-init "$@"
	;;
container-init)
	umount $cgroups
	mount -t cgroup2 cgroup2 $cgroups
	"$@" # no exec: PID 1 must reap orphans
	;;
*)
	echo "enter.sh: unknown place '$place': use host, service or container" >&2
	exit 2
	;;
esac
