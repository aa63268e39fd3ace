package supervisor

import (
	"context"
	"errors"
	"fmt"
	"io"
)

// Fork opens a session like another, with a copy of its /work on a tmpfs. It has
// none of the other's processes, nor its alias or workspace.
func (s *Supervisor) Fork(ctx context.Context, owner Principal, id string) (fork Info, err error) {
	err = s.use(owner, id, func(parent *session) error {
		s.mu.Lock()
		request := OpenRequest{Limits: parent.info.Limits, Egress: parent.info.Egress, Run: parent.run, Env: parent.env}
		s.mu.Unlock()
		fork, err = s.open(ctx, owner, request, parent.workMB(), func(to string) error {
			err := s.copyWork(ctx, owner, id, to)
			if failed, ok := errors.AsType[*TransferError](err); ok && failed.Fault == FaultNoRoom {
				err = fmt.Errorf("/work does not fit in a fork's %d MB: %w", min(request.Limits.TmpfsMB, s.config.Policy.Max.TmpfsMB), err)
			}
			if err != nil {
				return fmt.Errorf("no fork was made: %w", err)
			}
			return nil
		})
		return err
	})
	return fork, err
}

// workMB is about the most that a copy of /work will take.
func (s *session) workMB() int {
	size := int64(s.box.MemoryUsed())
	if s.folder != nil {
		size = s.folder.Size()
	}
	return min(int(size>>20), s.box.Limits.TmpfsMB)
}

func (s *Supervisor) copyWork(ctx context.Context, owner Principal, from, to string) error {
	r, w := io.Pipe()
	packed := make(chan struct{})
	go func() {
		defer close(packed)
		w.CloseWithError(s.Download(ctx, owner, Transfer{Session: from, Archive: true}, func(int64) io.Writer { return w }))
	}()
	err := s.Upload(owner, Transfer{Session: to, Archive: true}, r)
	r.Close()
	<-packed
	if err != nil {
		return err
	}
	return ctx.Err()
}
