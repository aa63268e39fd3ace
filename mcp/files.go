package mcp

import (
	"context"
	"encoding/base64"
	"fmt"
	"strings"
	"unicode/utf8"

	mcpserver "github.com/mark3labs/mcp-go/server"

	"loombox/mcp/internal/clip"
	"loombox/supervisor"
)

const (
	encodingUTF8   = "utf8"
	encodingBase64 = "base64"
)

type writeArgs struct {
	SessionID string `json:"session_id" max:"128"`
	Path      string `json:"path" doc:"Relative to /work, or absolute under it."`
	Content   string `json:"content" empty:"ok"`
	Encoding  string `json:"encoding,omitempty" enum:"utf8,base64" doc:"Default utf8."`
}

type writeResult struct {
	Path  string `json:"path"`
	Bytes int    `json:"bytes"`
}

func (r writeResult) text() string { return fmt.Sprintf("wrote %d bytes to %s", r.Bytes, r.Path) }

func (s *Server) writeTool() mcpserver.ServerTool {
	return tool[writeArgs, writeResult]{
		name:        "sandbox_write",
		title:       "Write a file",
		description: "Create or replace a file under /work. Missing folders are created.",
		destructive: true,
		idempotent:  true,
		run:         s.write,
	}.bind(s)
}

func (s *Server) write(ctx context.Context, c *call, a writeArgs) (writeResult, error) {
	c.session, c.detail.Path = a.SessionID, a.Path
	content, err := decodeContent(a.Content, a.Encoding)
	if err != nil {
		return writeResult{}, err
	}
	path, err := s.sessions.WriteFile(ctx, c.who, a.SessionID, a.Path, content)
	if err != nil {
		return writeResult{}, err
	}
	c.detail.Bytes = new(int64(len(content)))
	return writeResult{Path: path, Bytes: len(content)}, nil
}

// plainBase64 drops white space and maps the URL alphabet onto the standard one.
var plainBase64 = strings.NewReplacer("\n", "", "\r", "", "\t", "", " ", "", "-", "+", "_", "/")

func decodeContent(content, encoding string) ([]byte, error) {
	if encoding != encodingBase64 {
		return []byte(content), nil
	}
	if data, err := base64.StdEncoding.DecodeString(content); err == nil {
		return data, nil // the usual form needs no cleaning
	}
	data, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(plainBase64.Replace(content), "="))
	if err != nil {
		return nil, fmt.Errorf("content is not valid base64 (%w); for plain text, omit encoding", err)
	}
	return data, nil
}

type readArgs struct {
	SessionID string `json:"session_id" max:"128"`
	Path      string `json:"path" doc:"Relative to /work, or absolute under it."`
	MaxBytes  int    `json:"max_bytes,omitempty" doc:"Read at most this many bytes."`
	Offset    *int64 `json:"offset,omitempty" doc:"Start at this byte."`
	Encoding  string `json:"encoding,omitempty" enum:"utf8,base64,image" doc:"Default utf8; base64 for binary files; image to see a PNG, JPEG, GIF or WebP of up to 3 MiB."`
}

type readResult struct {
	Path       string `json:"path"`
	Content    string `json:"content"`
	Encoding   string `json:"encoding"`
	MIMEType   string `json:"mime_type,omitempty" doc:"Of an image, whose data is in the image block alone."`
	Size       int64  `json:"size" doc:"Size of the whole file."`
	NextOffset int64  `json:"next_offset" doc:"Where the next page starts."`
	EOF        bool   `json:"eof"`
}

func (r *readResult) bulk() *string { return &r.Content }

func (r readResult) text() string { return r.Content }

func (s *Server) readTool() mcpserver.ServerTool {
	return tool[readArgs, readResult]{
		name:  "sandbox_read",
		title: "Read a file",
		description: fmt.Sprintf("Read a file under /work. One call returns at most %d bytes; "+
			"page through a larger file with offset and max_bytes.", s.cfg.MaxOutputBytes),
		readOnly:   true,
		idempotent: true,
		run:        s.read,
	}.bind(s)
}

func (s *Server) read(ctx context.Context, c *call, a readArgs) (readResult, error) {
	c.session, c.detail.Path = a.SessionID, a.Path
	if a.Encoding == encodingImage {
		return s.readImage(ctx, c, a)
	}
	file, err := s.sessions.ReadFile(ctx, c.who, a.SessionID, a.Path, a.start(), orCeiling(a.MaxBytes, s.cfg.MaxOutputBytes))
	if err != nil {
		return readResult{}, err
	}
	r, err := newReadResult(a, file, s.cfg.MaxOutputBytes)
	if err == nil {
		c.detail.Bytes = new(r.NextOffset - a.start())
	}
	return r, err
}

func (a readArgs) start() int64 {
	if a.Offset == nil {
		return 0
	}
	return *a.Offset
}

func newReadResult(a readArgs, file supervisor.File, ceiling int) (readResult, error) {
	page := file.Content
	more := a.start()+int64(len(page)) < file.Size
	// The text has no room for a marker, so a caller gets part of a file only
	// if it asked for that part.
	if more && (a.MaxBytes > ceiling || (a.MaxBytes == 0 && a.Offset == nil)) {
		return readResult{}, fmt.Errorf("%s is %d bytes, and one read returns at most %d; read it in pages with offset and max_bytes, "+
			"starting with offset %d and max_bytes %d", file.Path, file.Size, ceiling, a.start(), ceiling)
	}
	r := readResult{Path: file.Path, Encoding: encodingBase64, Size: file.Size, EOF: !more}
	if a.Encoding == encodingBase64 {
		r.Content = base64.StdEncoding.EncodeToString(page)
	} else {
		if more {
			page = clip.WholeEnd(page)
		}
		switch {
		case len(page) == 0 && len(file.Content) > 0:
			return readResult{}, fmt.Errorf("the character at offset %d does not fit in %d byte(s); raise max_bytes, or use encoding base64",
				a.start(), len(file.Content))
		case len(page) > 0 && a.start() > 0 && !utf8.RuneStart(page[0]):
			return readResult{}, fmt.Errorf("offset %d of %s is not the start of a UTF-8 character; "+
				"add the size in bytes of the last page to its offset, or use encoding base64", a.start(), file.Path)
		case !utf8.Valid(page):
			return readResult{}, fmt.Errorf("%s is not UTF-8 text; read it with encoding base64", file.Path)
		}
		r.Encoding, r.Content = encodingUTF8, string(page)
	}
	r.NextOffset = a.start() + int64(len(page))
	return r, nil
}
