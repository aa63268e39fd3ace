package mcp

import (
	"context"
	"fmt"
	"strings"

	"github.com/aymanbagabas/go-udiff"
	mcpserver "github.com/mark3labs/mcp-go/server"

	"loombox/supervisor"
)

const maxDiffBytes = 8 << 10

type editArgs struct {
	SessionID  string `json:"session_id" max:"128"`
	Path       string `json:"path" doc:"Relative to /work, or absolute under it."`
	OldText    string `json:"old_text" doc:"Must match once, unless replace_all."`
	NewText    string `json:"new_text" empty:"ok"`
	ReplaceAll bool   `json:"replace_all,omitempty"`
}

type editResult struct {
	Path         string `json:"path"`
	Replacements int    `json:"replacements"`
	Diff         string `json:"diff"`
}

func (r editResult) text() string { return r.Diff }

func (s *Server) editTool() mcpserver.ServerTool {
	return tool[editArgs, editResult]{
		name:  "sandbox_edit",
		title: "Edit a file",
		description: fmt.Sprintf("Replace exact text in a file of up to %d MiB, keeping its mode and line ends. Returns a diff.",
			supervisor.MaxEditBytes>>20),
		destructive: true,
		run:         s.edit,
	}.bind(s)
}

func (s *Server) edit(ctx context.Context, c *call, a editArgs) (editResult, error) {
	c.session, c.detail.Path = a.SessionID, a.Path
	file, err := s.sessions.EditFile(ctx, c.who, a.SessionID, a.Path, supervisor.Edit{Old: a.OldText, New: a.NewText, All: a.ReplaceAll})
	if err != nil {
		return editResult{}, err
	}
	c.detail.Bytes = new(int64(len(file.After)))
	// udiff.Unified would end the process on an error.
	diff, err := udiff.ToUnified(file.Path, file.Path, file.Before, udiff.Lines(file.Before, file.After), udiff.DefaultContextLines)
	if err != nil {
		diff = fmt.Sprintf("[made %d replacement(s); no diff: %v]", file.Replacements, err)
	}
	if limit := min(maxDiffBytes, s.cfg.MaxOutputBytes); len(diff) > limit {
		diff = fmt.Sprintf("%s\n[diff cut at %d bytes; all %d replacement(s) were made]", diff[:limit], limit, file.Replacements)
	}
	return editResult{Path: file.Path, Replacements: file.Replacements, Diff: strings.ToValidUTF8(diff, "\uFFFD")}, nil
}
