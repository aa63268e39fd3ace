#!/bin/sh
# runc, except that it hangs when given the argument that is in the file `hang` beside it.
dir=$(dirname "$0")
for arg; do
	if [ "$arg" = "$(cat "$dir/hang" 2>/dev/null)" ]; then
		sleep 600 &
		echo $$ $! >>"$dir/pids"
		wait
	fi
done
PATH=$PATH:/usr/sbin exec runc "$@"
