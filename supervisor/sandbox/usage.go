package sandbox

import "time"

// MemoryKills counts the processes that have been killed for want of memory.
func (s *Sandbox) MemoryKills() int { return s.meter.MemoryKills() }

// MemoryUsed is what its processes and files hold, in bytes.
func (s *Sandbox) MemoryUsed() int { return s.meter.MemoryUsed() }

// Usage returns the processor time that it has taken, and the most memory that it has held, in bytes.
func (s *Sandbox) Usage() (cpu time.Duration, peakMemory int64) { return s.cgroup.Usage() }
