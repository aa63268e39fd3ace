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
		opened, err := s.Open(ctx, owner, request)
		if err != nil {
			return err
		}
		if err = s.copyWork(ctx, owner, id, opened.ID); err == nil {
			fork = opened
			return nil
		}
		if failed, ok := errors.AsType[*TransferError](err); ok && failed.Fault == FaultNoRoom {
			err = fmt.Errorf("/work does not fit in a fork's %d MB: %w", opened.Limits.TmpfsMB, err)
		}
		_, closeErr := s.Close(owner, opened.ID)
		return errors.Join(fmt.Errorf("no fork was made: %w", err), closeErr)
	})
	return fork, err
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
