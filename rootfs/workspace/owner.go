package workspace

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"strings"
)

// Owner is a principal.
type Owner struct {
	// Name is "op_"+H for the shared token, "anon" for none, or "name:"+NAME.
	Name   string
	Tenant string
}

var (
	validName     = regexp.MustCompile(`^[a-z0-9][a-z0-9_-]{0,63}$`)
	sidecarFolder = regexp.MustCompile(`^(anon|op_[0-9a-f]{16})$`)
	hashedFolder  = regexp.MustCompile(`^p_[0-9a-f]{64}$`)
)

// CheckName says why name cannot be a workspace's.
func CheckName(name string) error {
	if !validName.MatchString(name) {
		return fmt.Errorf("workspace name %.80q is not valid: use 1 to 64 of a-z, 0-9, _ and -, starting with a letter or digit", name)
	}
	return nil
}

// Check says why no caller can be this owner.
func (o Owner) Check() error {
	if token, named := strings.CutPrefix(o.Name, "name:"); named && token != "" || sidecarFolder.MatchString(o.Name) {
		return nil
	}
	return fmt.Errorf("owner %.80q is not valid: use name:NAME for a named token, op_ and 16 hex digits for the shared one, or anon", o.Name)
}

// folder holds the owner's workspaces. The length keeps the two parts apart,
// and the hash is safe on any file system, also one that folds case.
func (o Owner) folder() string {
	if o.Tenant == "" && sidecarFolder.MatchString(o.Name) {
		return o.Name
	}
	return fmt.Sprintf("p_%x", sha256.Sum256(fmt.Appendf(nil, "%d:%s%s", len(o.Name), o.Name, o.Tenant)))
}

const (
	labelFile    = ".owner.json"
	labelVersion = 1
)

// A label tells operators whose a hashed folder is. It never decides access.
type label struct {
	Version int    `json:"version"`
	Name    string `json:"name"`
	Tenant  string `json:"tenant"`
}

func writeLabel(parent *os.Root, owner Owner) error {
	if known, err := readLabel(parent); err == nil && known == owner {
		return nil
	}
	data, err := json.Marshal(label{labelVersion, owner.Name, owner.Tenant})
	if err != nil {
		return err
	}
	return parent.WriteFile(labelFile, data, 0o600)
}

func readLabel(parent *os.Root) (Owner, error) {
	data, err := parent.ReadFile(labelFile)
	if err != nil {
		return Owner{}, err
	}
	var l label
	if err := json.Unmarshal(data, &l); err != nil || l.Version != labelVersion {
		return Owner{}, errors.Join(fs.ErrInvalid, err)
	}
	return Owner{l.Name, l.Tenant}, nil
}
