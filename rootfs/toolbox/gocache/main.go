// Command gocache is the toolbox's GOCACHEPROG. It lays the user's own GOCACHE
// over the read-only cache that its argument names. Both keep the go command's
// layout, so `go clean -cache` works as ever.
//
// The image's own Go compiles this one file, so it must suit Go 1.24 and import
// only the standard library. `go doc cmd/go/internal/cacheprog` has the protocol.
package main

import (
	"bufio"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"time"
)

const (
	idBytes = 32
	// As in the go command, which leaves trimming to its GOCACHEPROG.
	touchEvery = time.Hour
	trimEvery  = 24 * time.Hour
	keepUnused = 5 * 24 * time.Hour
)

type request struct {
	ID                 int64
	Command            string
	ActionID, OutputID []byte
	BodySize           int64
}

type response struct {
	ID            int64
	Err           string     `json:",omitempty"`
	KnownCommands []string   `json:",omitempty"`
	Miss          bool       `json:",omitempty"`
	OutputID      []byte     `json:",omitempty"`
	Size          int64      `json:",omitempty"`
	Time          *time.Time `json:",omitempty"`
	DiskPath      string     `json:",omitempty"`
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("gocache: ")
	if len(os.Args) != 2 {
		log.Fatal("usage: GOCACHEPROG='gocache SHARED-CACHE' go ...")
	}
	own := os.Getenv("GOCACHE")
	if own == "" {
		dir, err := os.UserCacheDir()
		if err != nil {
			log.Fatal(err)
		}
		own = filepath.Join(dir, "go-build")
	}
	if err := serve(os.Stdin, os.Stdout, cache(os.Args[1]), cache(own)); err != nil {
		log.Fatal(err)
	}
}

// serve answers requests until the go command closes the cache or goes away.
func serve(r io.Reader, w io.Writer, shared, own cache) error {
	in, out := bufio.NewReaderSize(r, 64<<10), json.NewEncoder(w)
	res := response{KnownCommands: []string{"get", "put", "close"}}
	for {
		if err := out.Encode(res); err != nil {
			return err
		}
		req, body, err := receive(in)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		switch {
		case req.Command == "close":
			own.trim()
			return out.Encode(response{ID: req.ID})
		case req.Command == "get" && len(req.ActionID) == idBytes:
			if res = shared.get(req.ActionID); res.Miss {
				if res = own.get(req.ActionID); !res.Miss {
					touch(own.path(req.ActionID, "a"))
					touch(res.DiskPath)
				}
			}
		case req.Command == "put" && len(req.ActionID) == idBytes && len(req.OutputID) == idBytes:
			res = response{DiskPath: own.path(req.OutputID, "d")}
			if err := own.put(req, body); err != nil {
				res = response{Err: err.Error()}
			}
		default:
			res = response{Err: fmt.Sprintf("malformed %.20q request", req.Command)}
		}
		res.ID = req.ID
	}
}

// receive reads a line of JSON, and the quoted base64 body that may follow it.
func receive(in *bufio.Reader) (req request, body []byte, err error) {
	var line []byte
	for len(line) <= len("\n") {
		if line, err = in.ReadSlice('\n'); err != nil {
			return req, nil, err
		}
	}
	if err = json.Unmarshal(line, &req); err != nil || req.BodySize <= 0 {
		return req, nil, err
	}
	if _, err = in.ReadSlice('"'); err != nil {
		return req, nil, err
	}
	body = make([]byte, req.BodySize)
	encoded := io.LimitReader(in, int64(base64.StdEncoding.EncodedLen(len(body))))
	if _, err = io.ReadFull(base64.NewDecoder(base64.StdEncoding, encoded), body); err != nil {
		return req, nil, err
	}
	_, err = in.ReadSlice('\n')
	return req, body, err
}

// A cache is a folder in which each action's file (-a) names an output's file (-d).
type cache string

func (c cache) path(id []byte, kind string) string {
	return fmt.Sprintf("%s/%x/%x-%s", c, id[:1], id, kind)
}

// get counts a damaged entry as a miss, so that it is built again.
func (c cache) get(action []byte) response {
	miss := response{Miss: true}
	entry, err := os.ReadFile(c.path(action, "a"))
	if err != nil {
		return miss
	}
	var (
		id, output  []byte
		size, nanos int64
	)
	if _, err := fmt.Sscanf(string(entry), "v1 %x %x %d %d\n", &id, &output, &size, &nanos); err != nil || len(output) != idBytes {
		return miss
	}
	path, made := c.path(output, "d"), time.Unix(0, nanos)
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() != size {
		return miss
	}
	return response{OutputID: output, Size: size, Time: &made, DiskPath: path}
}

func (c cache) put(req request, body []byte) error {
	if err := replace(c.path(req.OutputID, "d"), body); err != nil {
		return err
	}
	entry := fmt.Appendf(nil, "v1 %x %x %20d %20d\n", req.ActionID, req.OutputID, len(body), time.Now().UnixNano())
	return replace(c.path(req.ActionID, "a"), entry)
}

// trim removes what has long been unused. A failure only costs space.
func (c cache) trim() {
	stamp := filepath.Join(string(c), "trim.txt")
	if info, err := os.Stat(stamp); err == nil && time.Since(info.ModTime()) < trimEvery {
		return
	}
	paths, _ := filepath.Glob(filepath.Join(string(c), "[0-9a-f][0-9a-f]", "*-[ad]"))
	for _, path := range paths {
		if olderThan(path, keepUnused) {
			_ = os.RemoveAll(path)
		}
	}
	_ = replace(stamp, fmt.Append(nil, time.Now().Unix()))
}

// touch keeps a file that is in use from being trimmed.
func touch(path string) {
	if olderThan(path, touchEvery) {
		_ = os.Chtimes(path, time.Time{}, time.Now())
	}
}

func olderThan(path string, age time.Duration) bool {
	info, err := os.Stat(path)
	return err == nil && time.Since(info.ModTime()) > age
}

// replace writes a file whole or not at all, since go commands run side by side.
func replace(path string, content []byte) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	f, err := os.CreateTemp(dir, "*-d") // a name that trim finds, should this process be killed
	if err != nil {
		return err
	}
	_, err = f.Write(content)
	if err = errors.Join(err, f.Chmod(0o644), f.Close()); err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		_ = os.Remove(f.Name())
	}
	return err
}
