package export

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"
	"golang.org/x/sys/unix"
)

// overlay reads the folders of layers, topmost first, as their mount would show them.
type overlay []string

// regularFile returns where the host keeps a file of the image. Links stay within the image.
func (o overlay) regularFile(name string) (string, error) {
	resolved, err := securejoin.SecureJoinVFS("/", name, o)
	if err != nil {
		return "", err
	}
	path, info, err := o.find(resolved)
	if err != nil {
		return "", fmt.Errorf("%s: %w", name, err)
	}
	if !info.Mode().IsRegular() {
		return "", fmt.Errorf("%s is not a regular file", name)
	}
	return path, nil
}

func (o overlay) readFile(name string) ([]byte, error) {
	path, err := o.regularFile(name)
	if err != nil {
		return nil, err
	}
	return os.ReadFile(path)
}

func (o overlay) Lstat(name string) (fs.FileInfo, error) {
	_, info, err := o.find(name)
	return info, err
}

func (o overlay) Readlink(name string) (string, error) {
	path, _, err := o.find(name)
	if err != nil {
		return "", err
	}
	return os.Readlink(path)
}

// find looks up a clean absolute path, and follows no link.
func (o overlay) find(name string) (path string, info fs.FileInfo, err error) {
	folders := o
	for part := range strings.SplitSeq(strings.TrimLeft(name, "/"), "/") {
		var merged overlay
		info = nil
		for _, folder := range folders {
			candidate := filepath.Join(folder, part)
			found, err := os.Lstat(candidate)
			if errors.Is(err, fs.ErrNotExist) {
				continue
			}
			if err != nil {
				return "", nil, err
			}
			// A whiteout is a character device; real ones are of no use here either.
			if info == nil && found.Mode()&fs.ModeCharDevice == 0 {
				path, info = candidate, found
			}
			if !found.IsDir() {
				break
			}
			merged = append(merged, candidate)
			if isOpaque(candidate) {
				break
			}
		}
		if info == nil {
			return "", nil, fs.ErrNotExist
		}
		folders = merged
	}
	return path, info, nil
}

func isOpaque(folder string) bool {
	value := make([]byte, 1)
	_, err := unix.Lgetxattr(folder, "trusted.overlay.opaque", value)
	return err == nil && value[0] == 'y'
}
