package sandbox

import (
	"context"
	"fmt"
	"time"

	"loombox/supervisor/runtime"
	"loombox/supervisor/runtime/oci"
	"loombox/supervisor/runtime/runc"
)

// runtimePatience is how long a runtime may take over any one request.
const runtimePatience = 30 * time.Second

// NewRuntime returns the chosen runtime, if it is there and runs. It never
// falls back, since another may isolate less than the one asked for.
func NewRuntime(choice runtime.Choice) (driver runtime.Runtime, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), runtimePatience)
	defer cancel()
	switch {
	case choice.Name == "runc" && choice.Path == "":
		driver, err = runc.New()
	default:
		driver, err = oci.New(ctx, choice)
	}
	if err != nil {
		return nil, fmt.Errorf("SANDBOX_RUNTIME=%s: %w", choice.Name, err)
	}
	return driver, nil
}
