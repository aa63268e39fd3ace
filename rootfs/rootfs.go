// Package rootfs keeps unpacked images in a containers/storage store, keyed by content.
//
// Under the state folder it owns:
//
//	images/format    the version of this layout
//	images/lock      held by the one process that is importing
//	images/storage/  containers/storage's graph root, overlay driver
//	images/run/      its run root
//	images/sources/  which image each tar file held when it was last read
//	images/tmp/      scratch space of the import under way
//
// Unpacking re-executes the program, so main must first call storage's reexec.Init.
package rootfs

// Image is an unpacked image.
type Image struct {
	// ID is the SHA-256 of the image's OCI configuration in hex, so it follows the content.
	ID string
	// Name is "toolbox", or the source as it was given.
	Name string
	// Layers are the absolute host folders of the layers, topmost first, for use as overlay lowerdirs.
	Layers []string
	// Env is the image's ENV, as NAME=value.
	Env []string
}
