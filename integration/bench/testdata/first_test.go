package first

import (
	"net/http"
	"testing"
)

func TestStatus(t *testing.T) {
	if got := http.StatusText(http.StatusOK); got != "OK" {
		t.Fatal(got)
	}
}
