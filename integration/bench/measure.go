package main

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"time"
)

// plainEnv keeps BASH_ENV, locales and the like from slowing the floor.
var plainEnv = []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/work"}

// A probe does something once, checks the outcome and says how long it took.
type probe func(context.Context) (time.Duration, error)

// series holds samples, and the floor as measured before each one.
type series struct{ took, floor []time.Duration }

func (s series) p50() time.Duration { return percentile(s.took, 50) }

func (s series) floors() float64 { return ratio(s.p50(), percentile(s.floor, 50)) }

func ratio(a, b time.Duration) float64 { return float64(a) / float64(b) }

// percentile is by nearest rank, so it is always a sample.
func percentile(samples []time.Duration, p int) time.Duration {
	return slices.Sorted(slices.Values(samples))[(len(samples)*p+99)/100-1]
}

// measure runs the probes in turn n times, after n/10 rounds of warm-up, so that
// a change in the host's load meets all of them and the floor alike.
func measure(ctx context.Context, n int, probes ...probe) ([]series, error) {
	all := make([]series, len(probes))
	for round := -n / 10; round < n; round++ {
		for i, p := range probes {
			base, err := floor(ctx)
			if err != nil {
				return nil, err
			}
			took, err := p(ctx)
			if err != nil {
				return nil, err
			}
			if round >= 0 {
				all[i].took, all[i].floor = append(all[i].took, took), append(all[i].floor, base)
			}
		}
	}
	return all, nil
}

func floor(ctx context.Context) (time.Duration, error) {
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	cmd := exec.Command("/bin/bash", "-c", "true")
	cmd.Env = plainEnv
	start := time.Now()
	err := cmd.Run()
	return time.Since(start), err
}

// spawn times a host program. An interrupt lets it finish, since a runtime that
// is killed halfway leaves its container.
func spawn(argv ...string) probe {
	return func(ctx context.Context) (time.Duration, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Minute)
		defer cancel()
		cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
		cmd.Env, cmd.WaitDelay = plainEnv, time.Second
		start := time.Now()
		out, err := cmd.CombinedOutput()
		if err != nil {
			return 0, fmt.Errorf("%.300q: %w: %s", argv, err, out)
		}
		return time.Since(start), nil
	}
}

func do(argv ...string) error {
	_, err := spawn(argv...)(context.Background())
	return err
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
