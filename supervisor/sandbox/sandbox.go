package sandbox

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"loombox/rootfs/overlay"
	"loombox/spec"
	"loombox/supervisor/cgroup"
	"loombox/supervisor/guest/client"
	"loombox/supervisor/namespace"
	"loombox/supervisor/runtime"
)

// Sandbox is one container with a guest in it.
type Sandbox struct {
	// Name is known to the host, and so is not a session's id.
	Name   string
	Limits spec.Limits
	Guest  *client.Client

	host      *Host
	hostID    uint32
	cgroup    cgroup.Group
	container runtime.Container
	stderr    *os.File
}

// Start returns a sandbox whose limits hold and whose guest answers. If it
// fails, nothing is left.
func (h *Host) Start(image *Image, limits spec.Limits) (*Sandbox, error) {
	var name [8]byte
	rand.Read(name[:])
	s := &Sandbox{Name: hex.EncodeToString(name[:]), Limits: limits, host: h}
	s.cgroup = h.cgroups.Group(s.Name)
	if err := s.start(image); err != nil {
		if words := s.LastWords(); words != "" {
			err = fmt.Errorf("%w: %s", err, words)
		}
		return nil, errors.Join(err, s.Destroy())
	}
	return s, nil
}

func (s *Sandbox) dir() string { return s.host.path(sandboxesDir, s.Name) }

func (s *Sandbox) start(image *Image) error {
	if err := s.register(); err != nil {
		return err
	}
	description := spec.Sandbox{
		User:      s.host.config.User,
		Limits:    s.Limits,
		LimitSwap: s.host.cgroups.LimitsSwap(),
		HostID:    s.hostID,
		Rootfs:    overlay.RootDir,
		Views:     overlay.ViewsDir,
		Cgroup:    s.cgroup.Path(),
	}
	oci, err := description.OCI()
	if err != nil {
		return err
	}
	done := s.watchdog()
	err = s.launch(image, runtime.Bundle{Name: s.Name, Dir: s.dir(), Spec: oci})
	if done(); err != nil {
		return err
	}
	if err := errors.Join(s.cgroup.Verify(oci.Linux.Resources), s.cgroup.LimitSockets(*oci.Linux.Resources.Memory.Limit/4)); err != nil {
		return err
	}
	return s.Guest.Setup(image.env)
}

// runtimePatience is how long a runtime may take to start or kill a container.
const runtimePatience = 30 * time.Second

// watchdog frees a caller that is stuck in the runtime, by killing and thawing
// the cgroup, unless done is called in time.
func (s *Sandbox) watchdog() (done func() bool) {
	return time.AfterFunc(runtimePatience, func() { _ = s.cgroup.Remove() }).Stop
}

// register makes the sandbox's folder and record, and leases its host ids.
func (s *Sandbox) register() error {
	if err := os.Mkdir(s.dir(), 0o700); err != nil {
		return err
	}
	for {
		s.hostID = randomHostID()
		r := record{Version: formatVersion, Labels: map[string]string{spec.ManagedLabel: "1"}, HostID: s.hostID}
		if err := save(filepath.Join(s.dir(), recordFile), r); err != nil {
			return err
		}
		if err := leaseHostID(s.hostID, s.dir()); !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
}

func (s *Sandbox) launch(image *Image, bundle runtime.Bundle) error {
	userns, err := namespace.NewUser(s.hostID, bundle.Spec.Linux.UIDMappings, bundle.Spec.Linux.GIDMappings)
	if err != nil {
		return err
	}
	defer userns.Close()
	bundle.UserNS = userns.File.Name()

	channel, guestChannel, err := socketPair()
	if err != nil {
		return err
	}
	defer guestChannel.Close()
	s.Guest, bundle.Channel = client.New(channel), guestChannel
	if s.stderr, bundle.Stderr, err = socketPair(); err != nil {
		return err
	}
	defer bundle.Stderr.Close()

	options := overlay.Options{UserNS: userns.File, HostID: s.hostID, Views: s.Limits.Views(image.cpuinfo, image.stat)}
	return image.root.Mount(options, func() (err error) {
		if bundle.IPCNS, err = namespace.EnterIPC(s.Limits.IPCSysctls(os.Getpagesize())); err != nil {
			return err
		}
		s.container, err = s.host.config.Runtime.Start(bundle)
		return err
	})
}

// socketPair returns a non-blocking end for the supervisor, and one for the guest.
func socketPair() (ours, theirs *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	_ = unix.SetNonblock(fds[0], true) // cannot fail on a new socket
	return os.NewFile(uintptr(fds[0]), "guest"), os.NewFile(uintptr(fds[1]), "supervisor"), nil
}

// LastWords returns the start of what the guest has written to stderr, which
// it does only as it dies.
func (s *Sandbox) LastWords() string {
	words, n := make([]byte, 2048), 0
	if conn, err := s.stderr.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { n, _ = unix.Read(int(fd), words) })
	}
	return strings.TrimSpace(string(words[:max(n, 0)]))
}

// Destroy removes as much of the sandbox as exists. After an error it can be
// called again, and until then the folder and the host ids stay taken.
func (s *Sandbox) Destroy() error {
	if s.Guest != nil {
		s.Guest.Close()
	}
	s.stderr.Close()
	var killErr error
	if s.container != nil {
		done := s.watchdog()
		killErr, s.container = s.container.Kill(), nil
		done()
	}
	if err := s.cgroup.Remove(); err != nil {
		return errors.Join(killErr, err)
	}
	return errors.Join(killErr, removeFolder(s.dir(), s.hostID))
}
