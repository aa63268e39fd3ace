// Package guest is PID 1 of every sandbox. It runs commands and reads and
// writes files for the supervisor, with no more privilege than the workload.
package guest

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"loombox/supervisor/guest/wire"
)

// Run serves the supervisor on stdin and stdout until it hangs up.
func Run() error {
	if os.Getpid() != 1 {
		return errors.New("this program runs inside a sandbox; start loombox instead")
	}
	if err := harden(); err != nil {
		return err
	}
	in, out, err := openChannel()
	if err != nil {
		return err
	}
	work, err := openWorkDir()
	if err != nil {
		return err
	}
	s := &server{replies: wire.NewWriter(out), work: work, children: startReaper(), streams: map[uint32]stream{}}
	return s.serve(wire.NewReader(in, wire.MaxRequest))
}

// stream is a transfer that may take several round trips.
type stream interface {
	// next handles a request's chunk and returns the reply.
	next(request wire.Frame) (wire.Frame, error)
	// abort ends the transfer early.
	abort()
}

type server struct {
	replies  *wire.Writer
	work     *workDir
	children *reaper
	shell    *shell
	relay    relay

	mu      sync.Mutex
	streams map[uint32]stream
}

func (s *server) serve(requests *wire.Reader) error {
	defer s.dropDrafts()
	for {
		request, err := requests.Read()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := s.handle(request); err != nil {
			s.reply(request, wire.Frame{}, err)
		}
	}
}

// dropDrafts keeps unfinished writes out of a workspace when the supervisor has gone.
func (s *server) dropDrafts() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, st := range s.streams {
		switch st.(type) {
		case *upload, *intake:
			st.abort()
		}
	}
}

// handle does in the reading goroutine all that does not wait for the workload.
// That keeps requests in order, and the guest's few threads enough.
func (s *server) handle(request wire.Frame) error {
	switch request.Op {
	case wire.Setup:
		return s.setup(request)
	case wire.Input, wire.Resize, wire.Signal:
		s.control(request)
		return nil
	case wire.Dial, wire.Send, wire.Receive, wire.HangUp:
		go func() {
			reply, err := s.relay.answer(request)
			s.reply(request, reply, err)
		}()
		return nil
	}
	st, err := s.streamFor(request)
	if err != nil {
		return err
	}
	step := func() {
		reply, err := st.next(request)
		s.reply(request, reply, err)
	}
	_, waits := st.(*command)
	if request.Op == wire.Abort {
		step = func() {
			st.abort()
			s.reply(request, wire.Frame{Last: !waits}, nil)
		}
	}
	if waits {
		request.Data = nil // do not hold the script while it runs
		go step()
	} else {
		step()
	}
	return nil
}

func (s *server) setup(request wire.Frame) error {
	setup, err := wire.Decode[wire.SetupRequest](request)
	if err != nil {
		return err
	}
	if s.shell, err = findShell(setup.Env); err != nil {
		return err
	}
	s.reply(request, wire.Frame{Last: true, Meta: wire.Encode(wire.SetupReply{Version: wire.Version})}, nil)
	return nil
}

// streamFor opens or finds the stream of a request.
func (s *server) streamFor(request wire.Frame) (stream, error) {
	if request.Op == wire.Next || request.Op == wire.Abort {
		s.mu.Lock()
		defer s.mu.Unlock()
		if st, ok := s.streams[request.Stream]; ok {
			return st, nil
		}
		return nil, errors.New("the transfer has ended")
	}
	st, err := s.open(request)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.streams[request.Stream] = st
	return st, nil
}

func (s *server) open(request wire.Frame) (stream, error) {
	s.work.keepEnterable()
	switch request.Op {
	case wire.Exec:
		return opened(request, func(r wire.ExecRequest) (stream, error) {
			return s.startCommand(request.Stream, r, string(request.Data))
		})
	case wire.Read:
		return opened(request, s.work.download)
	case wire.List:
		return opened(request, s.work.list)
	case wire.Get, wire.Put, wire.Pack, wire.Unpack:
		return s.work.transfer(request)
	case wire.Write:
		return opened(request, s.work.upload)
	default:
		return nil, fmt.Errorf("unknown request %d", request.Op)
	}
}

func opened[M wire.Message](request wire.Frame, open func(M) (stream, error)) (stream, error) {
	message, err := wire.Decode[M](request)
	if err != nil {
		return nil, err
	}
	return open(message)
}

func (s *server) reply(request, reply wire.Frame, err error) {
	reply.Op = wire.OK
	if err != nil {
		reply = wire.Frame{Op: wire.Failed, Last: true, Data: []byte(err.Error())}
	}
	reply.Call, reply.Stream = request.Call, request.Stream
	if reply.Last {
		s.mu.Lock()
		delete(s.streams, request.Stream)
		s.mu.Unlock()
	}
	// If the supervisor is gone, serve reads the end of the channel and returns.
	_ = s.replies.Write(reply)
}
