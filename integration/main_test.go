//go:build integration

// Package integration drives the built binary and real containers as a client
// would. It needs root: run it with `make test`.
package integration

import (
	"os"
	"testing"

	"loombox/integration/harness"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

type args = harness.Args
