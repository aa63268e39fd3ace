package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

var errNoImage = errors.New("not measured: -url needs -rootfs")

// scratch returns a tmpfs. Detaching it takes along whatever was mounted or written inside.
func (b *bench) scratch() (string, error) {
	dir, err := os.MkdirTemp("", "loombox-bench")
	if err != nil {
		return "", err
	}
	b.onRelease(func() error { return os.Remove(dir) })
	if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, "mode=0700"); err != nil {
		return "", fmt.Errorf("mount %s: %w", dir, err)
	}
	b.onRelease(func() error { return syscall.Unmount(dir, syscall.MNT_DETACH) })
	return dir, nil
}

// mountImage returns a throw-away view of the server's image, in a scratch folder of its own.
func (b *bench) mountImage() (string, error) {
	layers, err := b.layers()
	if err != nil {
		return "", err
	}
	dir, err := b.scratch()
	if err != nil {
		return "", err
	}
	for _, name := range []string{"upper/work", "overlay", "rootfs"} {
		if err := os.MkdirAll(filepath.Join(dir, name), 0o755); err != nil {
			return "", err
		}
	}
	root := filepath.Join(dir, "rootfs")
	options := fmt.Sprintf("lowerdir=%s,upperdir=%s/upper,workdir=%[2]s/overlay", strings.Join(layers, ":"), dir)
	if err := syscall.Mount("overlay", root, "overlay", 0, options); err != nil {
		return "", fmt.Errorf("mount the image: %w", err)
	}
	return root, nil
}

// layers lists the image's folders from the top. It only reads the store, which a server may hold.
func (b *bench) layers() ([]string, error) {
	if b.rootfs != "" {
		return []string{b.rootfs}, nil
	}
	if b.url != "" {
		return nil, errNoImage
	}
	type record struct{ ID, Layer, Parent string }
	store := filepath.Join(b.state, "images/storage")
	find := func(index, id string) (record, error) {
		data, err := os.ReadFile(filepath.Join(store, index))
		if err != nil {
			return record{}, err
		}
		var records []record
		if err := json.Unmarshal(data, &records); err != nil {
			return record{}, err
		}
		i := slices.IndexFunc(records, func(r record) bool { return strings.HasPrefix(r.ID, id) })
		if id == "" || i < 0 {
			return record{}, fmt.Errorf("%s has no %q", index, id)
		}
		return records[i], nil
	}
	image, err := find("overlay-images/images.json", strings.TrimPrefix(b.imageID, "sha256:"))
	var dirs []string
	for id := image.Layer; id != "" && err == nil; {
		dirs = append(dirs, filepath.Join(store, "overlay", id, "diff"))
		var layer record
		layer, err = find("overlay-layers/layers.json", id)
		id = layer.Parent
	}
	return dirs, err
}
