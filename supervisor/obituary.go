package supervisor

import "fmt"

// maxObituaries is how many ended sessions are remembered.
const maxObituaries = 4096

// obituaries tell owners why their recent sessions ended.
type obituaries struct {
	byID  map[string]obituary
	order []string
}

type obituary struct {
	owner  Principal
	reason error
}

func (o *obituaries) add(id string, entry obituary) {
	if o.byID == nil {
		o.byID = map[string]obituary{}
	}
	if len(o.order) == maxObituaries {
		delete(o.byID, o.order[0])
		o.order = o.order[1:]
	}
	o.byID[id] = entry
	o.order = append(o.order, id)
}

// explain words the absence of a session. To anyone but its owner, it never existed.
func (o *obituaries) explain(asker Principal, id string) error {
	if entry, ok := o.byID[id]; ok && entry.owner == asker {
		return endedError(id, entry.reason)
	}
	return fmt.Errorf("no such session %.128q; open a new one", id)
}

func endedError(id string, reason error) error {
	return fmt.Errorf("session %s has ended: %w; open a new one", id, reason)
}
