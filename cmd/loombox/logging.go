package main

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"os"
	"sync"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"
)

// newLogger writes JSON lines to stderr, and takes over the libraries' logs.
func newLogger(level slog.Level) *slog.Logger {
	log := slog.New(slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: level}))
	slog.SetDefault(log)
	logrus.SetOutput(io.Discard)
	logrus.SetLevel(logrus.WarnLevel)
	logrus.AddHook(logrusHook{log})
	return log
}

type logrusHook struct{ log *slog.Logger }

func (logrusHook) Levels() []logrus.Level { return logrus.AllLevels }

func (h logrusHook) Fire(entry *logrus.Entry) error {
	level := slog.LevelWarn
	if entry.Level <= logrus.ErrorLevel {
		level = slog.LevelError
	}
	attrs := make([]slog.Attr, 0, len(entry.Data))
	for key, value := range entry.Data {
		attrs = append(attrs, slog.Any(key, value))
	}
	h.log.LogAttrs(context.Background(), level, entry.Message, attrs...)
	return nil
}

// progressWriter shows an image's progress as it is on a terminal, and
// elsewhere as log records, so that stderr stays JSON.
func progressWriter(log *slog.Logger) io.Writer {
	if _, err := unix.IoctlGetTermios(unix.Stderr, unix.TCGETS); err == nil {
		return os.Stderr
	}
	return &lineLogger{log: log}
}

type lineLogger struct {
	log  *slog.Logger
	mu   sync.Mutex
	line []byte
}

func (l *lineLogger) Write(p []byte) (int, error) {
	const maxLine = 4096
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, b := range p {
		l.line = append(l.line, b)
		if b == '\n' || b == '\r' || len(l.line) == maxLine {
			if text := bytes.TrimSpace(l.line); len(text) > 0 {
				l.log.Info("image", "progress", string(text))
			}
			l.line = l.line[:0]
		}
	}
	return len(p), nil
}
