package workspace

import "golang.org/x/sys/unix"

// The reserve of a file system is a twentieth of it, up to these amounts.
const (
	maxReservedBytes  = 2 << 30
	maxReservedInodes = 1 << 17
)

// disk is the state of a workspace's file system.
type disk struct{ bytes, inodes supply }

// A supply that the file system does not count is all zero.
type supply struct{ free, reserve int64 }

func statDisk(dir string) (disk, error) {
	var s unix.Statfs_t
	err := unix.Statfs(dir, &s)
	return disk{
		bytes:  supply{int64(s.Bavail) * s.Frsize, min(int64(s.Blocks/20)*s.Frsize, maxReservedBytes)},
		inodes: supply{int64(s.Ffree), min(int64(s.Files/20), maxReservedInodes)},
	}, err
}

// fallSince returns what has been taken since before, as a walk would charge it.
func (d disk) fallSince(before disk) int64 {
	return max(before.bytes.free-d.bytes.free, 0) + max(before.inodes.free-d.inodes.free, 0)*inodeCost
}

// low reports whether the reserve is being used.
func (d disk) low() bool { return d.bytes.free < d.bytes.reserve || d.inodes.free < d.inodes.reserve }

// critical reports whether half the reserve is gone.
func (d disk) critical() bool {
	return d.bytes.free < d.bytes.reserve/2 || d.inodes.free < d.inodes.reserve/2
}
