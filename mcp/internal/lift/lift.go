// Package lift takes the arguments out of a tools/call message in one pass, so
// that the protocol library, which parses a message many times, gets a small one.
//
// It accepts only what every JSON parser reads alike. Unknown, oddly cased or
// repeated keys, nested arguments and bad syntax are left to the library.
package lift

import (
	"bytes"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"
)

// A Call is a tools/call request in two parts.
type Call struct {
	Envelope  []byte         // the message, with {} for its arguments
	Arguments map[string]any // as encoding/json would parse them
	HasMeta   bool           // params has a _meta
}

// Parse splits message, or reports that it is not an ordinary tools/call request.
func Parse(message []byte) (Call, bool) {
	p := parser{in: jsontext.NewDecoder(bytes.NewBuffer(message))} // reads a Buffer in place
	if !p.object(p.messageMember) || !p.isCall || !p.hasID || p.call.Arguments == nil ||
		len(bytes.Trim(message[p.in.InputOffset():], " \t\r\n")) > 0 {
		return Call{}, false
	}
	p.call.Envelope = slices.Concat(message[:p.keyEnd], []byte(":{}"), message[p.valueEnd:])
	return p.call, true
}

type parser struct {
	in               *jsontext.Decoder // refuses repeated keys and lone surrogates
	call             Call
	isCall, hasID    bool
	keyEnd, valueEnd int64 // of the arguments
}

// object reads an object, and has member read the value of each key.
func (p *parser) object(member func(key string) bool) bool {
	if open, err := p.in.ReadToken(); err != nil || open.Kind() != '{' {
		return false
	}
	for {
		key, err := p.in.ReadToken()
		switch {
		case err != nil:
			return false
		case key.Kind() == '}':
			return true
		case !member(key.String()):
			return false
		}
	}
}

func (p *parser) messageMember(key string) bool {
	if key == "params" {
		return p.object(p.paramsMember)
	}
	value, ok := p.scalar()
	switch key {
	case "method":
		p.isCall = value == "tools/call"
	case "id":
		p.hasID = value != nil
	case "jsonrpc":
	default:
		return false
	}
	return ok
}

func (p *parser) paramsMember(key string) bool {
	switch key {
	case "arguments":
		p.call.Arguments, p.keyEnd = map[string]any{}, p.in.InputOffset()
		ok := p.object(p.argument)
		p.valueEnd = p.in.InputOffset()
		return ok
	case "_meta":
		p.call.HasMeta = true
	case "name":
	default:
		return false
	}
	return p.in.SkipValue() == nil
}

func (p *parser) argument(key string) (ok bool) {
	p.call.Arguments[key], ok = p.scalar()
	return ok
}

func (p *parser) scalar() (any, bool) {
	token, err := p.in.ReadToken()
	if err != nil {
		return nil, false
	}
	switch token.Kind() {
	case '"':
		return token.String(), true
	case '0':
		n, err := strconv.ParseFloat(token.String(), 64)
		return n, err == nil
	case 't', 'f':
		return token.Bool(), true
	default:
		return nil, token.Kind() == 'n'
	}
}
