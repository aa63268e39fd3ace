// Package rootfs keeps unpacked images in a containers/storage store, keyed by content.
//
// Under the state folder it owns:
//
//	images/format    the version of this layout
//	images/lock      held by the one process that is importing
//	images/in-use    locked, one byte for each image, by the processes that use it
//	images/storage/  containers/storage's graph root, overlay driver
//	images/run/      its run root
//	images/sources/  which image each archive held when it was last read
//	images/tmp/      scratch space of the import under way
//
// Unpacking re-executes the program, so main must first call storage's reexec.Init.
package rootfs

import "time"

// Image is an unpacked image.
type Image struct {
	// ID is the SHA-256 of the image's OCI configuration in hex, so it follows the content.
	ID string
	// Name is "toolbox" or the source given to Resolve, or the first name that an import gave it.
	Name string
	// Layers are the absolute host folders of the layers, topmost first, for use as overlay lowerdirs.
	Layers []string
	// Env is the image's ENV, as NAME=value.
	Env []string
}

// Listing describes a stored image.
type Listing struct {
	ID    string   `json:"id"`
	Names []string `json:"names"`
	// Size is the bytes of its layers' tars, decompressed. Other images may share some.
	Size   int64     `json:"size"`
	Stored time.Time `json:"stored_at"`
	InUse  bool      `json:"in_use"`
}
