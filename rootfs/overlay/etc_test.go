package overlay

import (
	"testing"

	"loombox/spec"
)

func TestAccounts(t *testing.T) {
	const root = "root:x:0:0::/root:/bin/sh\n"
	for _, c := range []struct{ image, account, want string }{
		{"", "sandbox", ""},
		{root[:len(root)-1], "sandbox", root},
		{root + "node:x:1000:1000::/home/node:/bin/bash\n", "node", root},
		{root + "sandbox:x:5:5::/:/bin/sh\r\n\nnonsense\n", "sandbox", root},
	} {
		account, files := etcFiles(c.image, "", "/bin/sh", spec.User{UID: 1000, GID: 7})
		want := c.want + c.account + ":x:1000:7::/work:/bin/sh\n"
		if account != c.account || files["passwd"] != want || files["group"] != "sandbox:x:7:\n" {
			t.Errorf("%q gives %q and %q, want %q and %q", c.image, account, files, c.account, want)
		}
	}
}
