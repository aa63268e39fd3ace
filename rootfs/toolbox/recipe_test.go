package toolbox

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestValidate(t *testing.T) {
	for _, c := range []struct {
		recipe Recipe
		want   string
	}{
		{Recipe{}, ""},
		{Recipe{Packages: []string{"g++", "libstdc++-14-dev", "python3.13"}, Suite: "bookworm", Mirror: "https://u:hunter2@[::1]:8/debian/"}, ""},
		{Recipe{Packages: []string{"./evil.deb"}}, "Debian package"},
		{Recipe{Packages: []string{"vim emacs"}}, "Debian package"},
		{Recipe{Packages: []string{"bash-"}}, "Debian package"}, // apt would remove it
		{Recipe{Packages: []string{"?essential"}}, "Debian package"},
		{Recipe{Packages: make([]string, maxPackages+1)}, "too many"},
		{Recipe{Suite: "--help"}, "Debian suite"},
		{Recipe{Suite: "sid'; id"}, "Debian suite"},
		{Recipe{Mirror: "file:///etc"}, "must be http"},
		{Recipe{Mirror: "deb [trusted=yes] http://mirror.test sid main"}, "must be http"},
		{Recipe{Mirror: "http://mirror.test/?token=hunter2"}, "must be http"},
		{Recipe{Mirror: "http://u:hunter2%@mirror.test"}, "must be http"},
		{Recipe{Mirror: "http://u:1/hunter2@mirror.test"}, "must be http"},
		{Recipe{Mirror: "http://hunter2@mirror.test"}, "a user and a password"},
		{Recipe{Mirror: "http://u:hunter2%0Amachine@mirror.test"}, "control characters"},
		{Recipe{Mirror: strings.Repeat("hunter2", maxMirrorBytes)}, "longer than"},
	} {
		err := c.recipe.Validate()
		if text := fmt.Sprint(err); (err == nil) != (c.want == "") || !strings.Contains(text, c.want) || strings.Contains(text, "hunter2") {
			t.Errorf("%.80v: got %v, want %q", c.recipe, err, c.want)
		}
	}
}

func TestOnlyTheBuiltInRecipeIsDefault(t *testing.T) {
	if !(Recipe{Suite: defaultSuite}).IsDefault() {
		t.Error("naming the default suite makes a variant")
	}
	for _, r := range []Recipe{{Bare: true}, {Packages: []string{"vim"}}, {Suite: "sid"}, {Mirror: "http://mirror.test"}} {
		if r.IsDefault() {
			t.Errorf("%+v counts as the default", r)
		}
	}
}

func TestPasswordGoesOnlyToTheLogin(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		password := rapid.StringMatching(`[!-~]{1,40}`).Draw(t, "password")
		address := url.URL{Scheme: "https", User: url.UserPassword("me", password), Host: "mirror.test:8443", Path: "/debian"}
		got, err := parseMirror(address.String())
		want := mirror{url: "https://mirror.test:8443/debian", login: "machine https://mirror.test:8443 login me password " + password + "\n"}
		if err != nil || got != want {
			t.Fatalf("got %+v, %v", got, err)
		}
	})
}
