#!/bin/sh
# Runs in the new image, with the source of gocache on standard input. Compiles
# Go's standard library into a cache that every user can read and none can write.
set -eu
umask 022

# Go has had GOCACHEPROG since 1.24. An older suite's stays cold.
export GOCACHE=/opt/loombox/go-cache
go env | grep -q '^GOCACHEPROG=' || exit 0

work=$(mktemp -d)
cd "$work"
cat >main.go
go build -ldflags=-s -o /opt/loombox/gocache main.go
rm main.go

# `go test` also wants vet's facts about each import, under other keys than
# `go vet std` would leave. So test a package that imports everything.
go list -f '{{if .GoFiles}}{{.ImportPath}}{{end}}' std >packages
{
	echo 'package warm'
	grep -Ev '(^|/)(internal|vendor)(/|$)' packages | sed 's/.*/import _ "&"/'
} >warm_test.go
go test warm_test.go
go build std

echo "
# Finds the standard library already compiled.
GOCACHEPROG=/opt/loombox/gocache $GOCACHE" >>"$(go env GOROOT)/go.env"
rm -r "$work"
