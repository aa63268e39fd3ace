package spec

import "strconv"

// Files on a tmpfs and System V objects are memory that no kill gives back.
// If they could reach the limit, the kernel would have only the guest left to
// kill. So the limit is divided, and each part fails with ENOSPC on its own:
//
//	1/8                  inodes
//	1/32                 System V objects
//	3/32, 24 MB or more  processes, whatever else is full
//	the rest             the contents of /work, /tmp and /dev/shm

const (
	mb = 1 << 20
	// inodeBytes is what the kernel spends on an empty file with a long name.
	inodeBytes = 1280
)

// TmpfsSize caps one tmpfs.
type TmpfsSize struct{ MB, Inodes int }

func contentsMB(memMB int) int { return memMB - memMB/8 - memMB/32 - max(memMB*3/32, 24) }

func maxWorkMB(memMB int) int { return contentsMB(memMB) - memMB/8 }

// TmpfsSizes returns the caps of the writable mounts, by path.
func (l Limits) TmpfsSizes() map[string]TmpfsSize {
	spare := contentsMB(l.MemMB) - l.TmpfsMB
	inodes := l.MemMB * mb / 8 / inodeBytes
	return map[string]TmpfsSize{
		WorkDir:    {MB: l.TmpfsMB, Inodes: inodes * 11 / 16},
		"/tmp":     {MB: spare * 2 / 3, Inodes: inodes * 4 / 16},
		"/dev/shm": {MB: spare / 3, Inodes: inodes / 16},
	}
}

// IPCSysctls caps the System V objects of a sandbox's IPC namespace. They are
// apart from the OCI spec because before Linux 6.9 only the host's root may
// set them.
func (l Limits) IPCSysctls(pageSize int) map[string]string {
	budget := l.MemMB * mb / 32
	return map[string]string{
		"kernel.shmall": strconv.Itoa(budget * 3 / 4 / pageSize),
		"kernel.shmmni": strconv.Itoa(min(l.MemMB, 4096)),
		// A queue full of empty messages takes 1 MB.
		"kernel.msgmni": strconv.Itoa(max(budget/8/mb, 2)),
		// Per set, in all, per call, and sets. A semaphore takes 64 bytes.
		"kernel.sem": "32000 " + strconv.Itoa(budget/16/64) + " 500 " + strconv.Itoa(min(l.MemMB, 32000)),
	}
}
