package mcp

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"

	mcpgo "github.com/mark3labs/mcp-go/mcp"
)

const (
	encodingImage = "image"
	maxImageBytes = 3 << 20
)

var imageTypes = []string{"image/png", "image/jpeg", "image/gif", "image/webp"}

func (s *Server) readImage(ctx context.Context, c *call, a readArgs) (readResult, error) {
	if a.start() != 0 {
		return readResult{}, errors.New("an image is read whole; omit offset, or use encoding base64")
	}
	limit := orCeiling(a.MaxBytes, maxImageBytes)
	file, err := s.sessions.ReadFile(ctx, c.who, a.SessionID, a.Path, 0, limit)
	if err != nil {
		return readResult{}, err
	}
	kind := http.DetectContentType(file.Content)
	switch {
	case file.Size > maxImageBytes:
		return readResult{}, fmt.Errorf("%s is %d bytes, over the limit of %d for an image; scale it down", file.Path, file.Size, maxImageBytes)
	case file.Size > int64(limit):
		return readResult{}, fmt.Errorf("%s is %d bytes, and an image is read whole; omit max_bytes", file.Path, file.Size)
	case !slices.Contains(imageTypes, kind):
		return readResult{}, fmt.Errorf("%s is not a PNG, JPEG, GIF or WebP image (it looks like %s); convert it, or use another encoding",
			file.Path, kind)
	}
	c.detail.Bytes = new(file.Size)
	return readResult{
		Path: file.Path, Content: base64.StdEncoding.EncodeToString(file.Content), Encoding: encodingImage, MIMEType: kind,
		Size: file.Size, NextOffset: file.Size, EOF: true,
	}, nil
}

func (r readResult) content() mcpgo.Content {
	if r.Encoding != encodingImage {
		return nil
	}
	return mcpgo.NewImageContent(r.Content, r.MIMEType)
}

// MarshalJSON keeps an image out of structuredContent, which a client may show its model as text.
func (r readResult) MarshalJSON() ([]byte, error) {
	if r.Encoding == encodingImage {
		r.Content = ""
	}
	type fields readResult
	return json.Marshal(fields(r))
}
