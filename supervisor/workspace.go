package supervisor

import (
	"fmt"

	"loombox/rootfs/workspace"
)

// HasWorkspace reports whether this server holds a workspace, and creates nothing.
func (s *Supervisor) HasWorkspace(owner Principal, name string) (bool, error) {
	if s.workspaces == nil {
		return false, nil
	}
	return s.workspaces.Has(workspace.Owner(owner), name)
}

// maxFileBytes keeps any one file within a workspace's limit, and lets none grow in a full one.
func (s *Supervisor) maxFileBytes(session *session) *uint64 {
	switch {
	case session.folder == nil:
		return nil
	case session.folder.Full():
		return new(uint64)
	default:
		return new(uint64(s.config.WorkspaceMaxMB) << 20)
	}
}

func (s *Supervisor) fullError() error {
	return fmt.Errorf("the workspace is over its limit of %d MB, or its disk is nearly full; no file can be written until some are removed", s.config.WorkspaceMaxMB)
}
