//go:build integration

package integration

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"loombox/integration/harness"
)

// requestHead has three fields besides Host, and lacks the line that ends it.
func requestHead(length int) string {
	return fmt.Sprintf("POST /mcp HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer %s\r\n"+
		"Content-Type: application/json\r\nContent-Length: %d\r\n", harness.Token, length)
}

// sendRaw opens a connection and writes text to it as it is.
func sendRaw(t *testing.T, srv *harness.Server, text string) net.Conn {
	t.Helper()
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", strings.TrimPrefix(srv.URL, "http://"))
	harness.Check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	harness.Check(t, conn.SetDeadline(time.Now().Add(harness.Patience)))
	_, err = io.WriteString(conn, text)
	harness.Check(t, err)
	return conn
}

func rawReply(t *testing.T, conn net.Conn) (int, string) {
	t.Helper()
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	harness.Check(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	harness.Check(t, err)
	return resp.StatusCode, string(body)
}

func rawPost(t *testing.T, srv *harness.Server, headers, body string) (int, string) {
	t.Helper()
	return rawReply(t, sendRaw(t, srv, requestHead(len(body))+headers+"\r\n"+body))
}

func TestInputRequestLimits(t *testing.T) {
	t.Parallel()
	srv := harness.Shared(t)
	const ping = `{"jsonrpc":"2.0","id":1,"method":"ping"}`
	fields := func(n int) string { return strings.Repeat("X-Pad: x\r\n", n-3) }
	pad := func(n int) string { return "X-Pad: " + strings.Repeat("x", n) + "\r\n" }
	holding := func(value string) string { return `{"x":` + value + "," + ping[1:] }
	nested := func(n int) string { return holding(strings.Repeat("[", n-1) + strings.Repeat("]", n-1)) }
	values := func(n int) string { return holding("[" + strings.Repeat("0,", n-6) + "0]") }
	batch := func(n int) string { return "[" + strings.Repeat(ping+",", n-1) + ping + "]" }
	for name, c := range map[string]struct {
		headers, body string
		status        int
		word          string
	}{
		"128 headers":           {fields(128), ping, 200, "result"},
		"129 headers":           {fields(129), ping, 431, "128"},
		"256 KiB of headers":    {pad(256<<10 - len(requestHead(len(ping))+pad(0)+"\r\n")), ping, 200, "result"},
		"261 KiB of headers":    {pad(261 << 10), ping, 431, "too large"}, // net/http allows one 4 KiB buffer more
		"64 levels":             {"", nested(64), 200, "result"},
		"65 levels":             {"", nested(65), 400, "64 levels"},
		"10,000 values":         {"", values(10_000), 200, "result"},
		"10,001 values":         {"", values(10_001), 400, "10000"},
		"a batch of 64":         {"Mcp-Protocol-Version: 2025-03-26\r\n", batch(64), 200, "result"},
		"a batch of 65":         {"", batch(65), 400, "64"},
		"an empty batch":        {"", "[]", 400, "0 messages"},
		"a later revision's":    {"Mcp-Protocol-Version: 2025-06-18\r\n", batch(1), 400, "2025-03-26"},
		"only notifications":    {"", `[{"jsonrpc":"2.0","method":"notifications/initialized"}]`, 202, ""},
		"initialize in a batch": {"", `[{"jsonrpc":"2.0","id":1,"method":"initialize"}]`, 200, "cannot be part"},
	} {
		status, body := rawPost(t, srv, c.headers, c.body)
		harness.Equal(t, name, status, c.status)
		harness.Mentions(t, body, c.word)
	}
}

func TestInputBatchRunsInOrder(t *testing.T) {
	t.Parallel()
	srv := harness.Shared(t)
	s := srv.Open(t, nil)
	exec := func(id int, command string) string {
		return fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":"sandbox_exec",`+
			`"arguments":{"session_id":%q,"command":%q}}}`, id, s.ID, command)
	}
	_, body := rawPost(t, srv, "", "["+exec(1, "sleep 0.1; printf a | tee f")+","+exec(2, "cat f f")+"]")
	var replies []struct {
		ID     int
		Result struct{ Content []struct{ Text string } }
	}
	harness.Check(t, json.Unmarshal([]byte(body), &replies))
	harness.Equal(t, "replies", fmt.Sprint(replies), "[{1 {[{a}]}} {2 {[{aa}]}}]")
}

func TestInputArgumentLimits(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t).Open(t, nil)
	longest := strings.Repeat("./", 2047) + "ab"
	s.Write(t, longest, "kept")
	harness.Equal(t, "the file at a path of 4096 bytes", s.Read(t, "ab"), "kept")
	harness.Fails(t, s.Call(t, "sandbox_read", harness.Args{"path": longest + "c"}), "path", "4096")

	harness.OK(t, s.Call(t, "sandbox_close", harness.Args{"session_id": strings.Repeat("x", 128)}))
	harness.Fails(t, s.Call(t, "sandbox_close", harness.Args{"session_id": strings.Repeat("x", 129)}), "session_id", "128")
}

func TestInputLargeBodiesAtOnce(t *testing.T) {
	t.Parallel()
	srv := harness.Start(t)
	var held []net.Conn
	for range 8 {
		// The server asks for a body once it has made room for it.
		conn := sendRaw(t, srv, requestHead(32<<20)+"Expect: 100-continue\r\n\r\n")
		status, _ := rawReply(t, conn)
		harness.Equal(t, "status within the limit", status, http.StatusContinue)
		held = append(held, conn)
	}
	large := listTools + strings.Repeat(" ", 1<<20)
	status, header := post(t, srv.Client, strings.NewReader(large))
	harness.Equal(t, "status past the limit", status, http.StatusServiceUnavailable)
	harness.Equal(t, "Retry-After", header.Get("Retry-After"), "1")
	assertStatus(t, "a small body", srv.Client, http.StatusOK)

	harness.Check(t, held[0].Close())
	harness.Eventually(t, "there is room again", func() bool {
		status, _ := post(t, srv.Client, strings.NewReader(large))
		return status == http.StatusOK
	})
}

func TestInputSlowClientIsCutOffAndHoldsUpNobody(t *testing.T) {
	t.Parallel()
	srv := harness.Shared(t)
	slow := sendRaw(t, srv, requestHead(len(listTools)))
	inTime := sendRaw(t, srv, requestHead(len(listTools)))
	assertStatus(t, "slow clients connected", srv.Client, http.StatusOK)

	_, err := io.WriteString(inTime, "\r\n"+listTools)
	harness.Check(t, err)
	status, _ := rawReply(t, inTime)
	harness.Equal(t, "status of the client that finished its headers", status, http.StatusOK)

	answer, err := io.ReadAll(slow) // fails at Patience unless the server hangs up
	harness.Check(t, err)
	harness.Equal(t, "answer to the client that never did", string(answer), "")
}
