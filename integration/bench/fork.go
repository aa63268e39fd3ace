package main

import (
	"context"
	"encoding/json"
	"errors"
	"time"
)

func (b *bench) fork(ctx context.Context) error {
	s, err := b.serveOne(ctx)
	if err != nil {
		return err
	}
	if _, _, err := s.run(ctx, "head -c 100000000 /dev/urandom | split -b 100000"); err != nil {
		return err
	}
	got, err := measure(ctx, b.fraction(100), s.fork)
	if err != nil {
		return err
	}
	b.timed("fork 100 MB in 1,000 files", got[0], atMost(ratio(got[0].p50(), time.Millisecond), 1000, "ms"))
	return nil
}

// fork times a fork, then checks and closes it.
func (s session) fork(ctx context.Context) (time.Duration, error) {
	text, took, err := s.call(ctx, "sandbox_fork", arguments{Session: s.id})
	if err != nil {
		return 0, err
	}
	var opened arguments
	if err := json.Unmarshal([]byte(text), &opened); err != nil {
		return 0, err
	}
	fork := session{s.server, opened.Session}
	_, checkErr := fork.expect("sandbox_exec", arguments{Session: fork.id, Command: "cat x* | wc -c"}, "100000000\n")(ctx)
	_, err = fork.close(ctx)
	return took, errors.Join(checkErr, err)
}
