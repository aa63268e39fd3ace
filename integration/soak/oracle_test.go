//go:build integration

package main

import (
	"testing"
	"time"
)

func TestSoakOracleOfFiles(t *testing.T) {
	for name, c := range map[string]struct {
		pending string
		reads   []string
		passes  bool
	}{
		"kept":             {"", []string{"old"}, true},
		"lost":             {"", []string{absent}, false},
		"foreign":          {"", []string{"other"}, false},
		"landed late":      {"newer", []string{"old", "newer", "newer"}, true},
		"torn":             {"newer", []string{"ne"}, false},
		"emptied":          {"newer", []string{absent}, false},
		"landed, but gone": {"newer", []string{"newer", "old"}, false},
	} {
		f := files{}
		f.sent("a", "old")
		f.acknowledged("a")
		f.sent("a", c.pending)
		var err error
		for _, read := range c.reads {
			if err == nil {
				err = f.saw("a", read)
			}
		}
		if (err == nil) != c.passes {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestSoakOracleOfFolders(t *testing.T) {
	f := files{"a": {content: "one"}, "b": {pending: "three"}}
	for name, c := range map[string]struct {
		found  map[string]string
		passes bool
	}{
		"whole":   {map[string]string{"a": "one"}, true},
		"missing": {map[string]string{}, false},
		"extra":   {map[string]string{"a": "one", "c": "two"}, false},
		"torn":    {map[string]string{"a": "one", "b": "th"}, false},
	} {
		sizes := map[string]int{}
		for name, content := range c.found {
			sizes[name] = len(content)
		}
		if all, listed := f.sawAll(c.found), f.sawSizes(sizes); (all == nil) != c.passes || (listed == nil) != c.passes {
			t.Errorf("%s: got %v and %v", name, all, listed)
		}
	}
	if f.writable("b") {
		t.Error("a file with a pending write is writable")
	}
	if f.settle(); f.saw("b", "three") == nil {
		t.Error("a write landed after its guest had gone")
	}
}

func TestSoakOracleOfProcesses(t *testing.T) {
	for output, want := range map[string]struct {
		due   string
		fails bool
	}{
		"s 1\n":      {},
		"s 2\ns 1\n": {},
		"s 2\ns 1":   {due: "1"},
		"t 1\n":      {fails: true},
		"s 3\n":      {fails: true},
		"s 1\ns 1\n": {fails: true},
	} {
		e := echo{secret: "s", lines: map[string]bool{"1": true, "2": false}}
		if due, err := e.saw(output); due != want.due || (err != nil) != want.fails {
			t.Errorf("%q: got %q and %v", output, due, err)
		}
	}
}

func TestSoakOracleOfLists(t *testing.T) {
	var l ledger
	me, other := principal{0, "a"}, principal{0, "b"}
	for id, owner := range map[string]principal{"mine": me, "closed": me, "theirs": other} {
		if err := l.opened(id, owner); err != nil {
			t.Fatal(err)
		}
	}
	if l.opened("mine", me) == nil {
		t.Error("an id was given twice")
	}
	l.ended("closed")
	for name, c := range map[string]struct {
		listed []string
		asked  time.Duration
		passes bool
	}{
		"an open without an answer": {[]string{"mine", "stray"}, time.Hour, true},
		"closed meanwhile":          {[]string{"mine", "closed"}, -time.Hour, true},
		"back from the dead":        {[]string{"mine", "closed"}, time.Hour, false},
		"another principal's":       {[]string{"mine", "theirs"}, time.Hour, false},
		"vanished":                  {nil, time.Hour, false},
	} {
		if err := l.sawList(me, time.Now().Add(c.asked), c.listed, []string{"mine"}); (err == nil) != c.passes {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
