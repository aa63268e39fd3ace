# Prints all that a session's limits decide, and nothing that differs by chance.
stat -f -c '%n %b %S %c' /work /tmp /dev/shm
stat -c '%n %a %u' /work /tmp /dev/shm
awk '$2 ~ "^/(work|tmp|dev/shm|proc/stat)$" { gsub(/,[ug]id=[0-9]+/, "", $4); print $2, $4 }' /proc/self/mounts
nproc
ulimit -u
grep -c ^processor /proc/cpuinfo
grep -c ^cpu /proc/stat
grep -s . /sys/devices/system/cpu/online /proc/sys/kernel/{shmall,shmmni,msgmni,sem} \
	/sys/fs/cgroup/{,*/}{pids.max,cpu.max,cpu.cfs_quota_us,memory.max,memory.swap.max,memory.{,memsw.,kmem.tcp.}limit_in_bytes}
ls -A /work /tmp /dev/shm
