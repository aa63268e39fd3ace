package supervisor

import (
	"fmt"

	"loombox/supervisor/cgroup"
)

const (
	// startMB is what a sandbox takes while it starts, before the host's figures show it.
	startMB = 16
	// The reserve is for the supervisor and the kernel: a twentieth, within these bounds.
	minReserveMB, maxReserveMB = 32, 1024
)

// demand is what sessions ask of the host's memory.
type demand struct {
	// wantMB is the limit of the one to be admitted, and heldMB the sum of the others'.
	wantMB, heldMB int
	// fillMB is what it will take at once, and comingMB what the others are about to.
	fillMB, comingMB int
}

// admit says why the host has no memory for another session. Few sessions reach
// their limit, so unless reserve is set only what is in use counts against it.
func admit(host cgroup.Memory, d demand, reserve bool) error {
	totalMB, availableMB := int(host.Total>>20), int(host.Available>>20)
	keptMB := min(max(totalMB/20, minReserveMB), maxReserveMB)
	// A limit may be above all that a small host has.
	needMB, roomMB := max(min(d.wantMB, totalMB/4), d.fillMB), availableMB-keptMB-d.comingMB
	if reserve {
		needMB, roomMB = d.wantMB, min(roomMB, totalMB-keptMB-d.heldMB)
		if most := totalMB - keptMB; needMB > most {
			return because(NoMemory, fmt.Errorf("the host can never give a session %d MB of memory; ask for a mem_mb of at most %d", needMB, max(most, 0)))
		}
	}
	if needMB > roomMB {
		return because(NoMemory, fmt.Errorf(
			"the host is short of memory: this session needs %d MB and %d MB are to be had; try again later, close a session, or ask for a lower mem_mb",
			needMB, max(roomMB, 0)))
	}
	return nil
}
