package main

import (
	"cmp"
	"errors"
	"strings"

	"loombox/mcp"
	"loombox/mcp/tokens"
)

const (
	maxEnvVars       = 1024
	maxEnvValueBytes = 127 << 10 // Linux takes 128 KiB for a name and its value
)

// httpFlags say who may call.
type httpFlags struct {
	ListenAddr        string `env:"SANDBOX_LISTEN_ADDR" default:":9000" help:"[HOST]:PORT to listen on."`
	AuthTokenFile     string `env:"SANDBOX_AUTH_TOKEN_FILE" placeholder:"PATH" help:"File that holds the bearer token, in place of SANDBOX_AUTH_TOKEN."`
	TokensFile        string `env:"SANDBOX_TOKENS_FILE" placeholder:"PATH" help:"File with lines of NAME TOKEN or NAME sha256:HEX. SIGHUP reloads it."`
	AllowAnon         toggle `env:"SANDBOX_ALLOW_ANON" help:"Serve without a token. Whoever reaches the port can run code."`
	TenantIsolation   toggle `env:"SANDBOX_TENANT_ISOLATION" default:"on" help:"Keep the tenants behind a token apart, by X-Loom-Tenant; on unless set to off."`
	TLSCert           string `env:"SANDBOX_TLS_CERT" name:"tls-cert" placeholder:"PATH" help:"Serve HTTPS with this PEM certificate chain. SIGHUP reloads it."`
	TLSKey            string `env:"SANDBOX_TLS_KEY" name:"tls-key" placeholder:"PATH" help:"The certificate's PEM private key."`
	AllowedOrigins    string `env:"SANDBOX_ALLOWED_ORIGINS" placeholder:"URL,..." help:"Web origins that may call."`
	MaxOutputBytes    string `env:"SANDBOX_MAX_OUTPUT_BYTES" default:"1048576" help:"The most that one exec or read returns."`
	AllowEnvInjection toggle `env:"SANDBOX_ALLOW_ENV_INJECTION" help:"Let X-Loom-Sandbox-Env-NAME headers set variables in a new session."`
	MaxEnvVars        string `env:"SANDBOX_MAX_ENV_VARS" default:"32" help:"Injected variables per session."`
	MaxEnvValueBytes  string `env:"SANDBOX_MAX_ENV_VALUE_BYTES" default:"65536" help:"The longest injected value."`
}

// config takes the value of SANDBOX_AUTH_TOKEN, and leaves Certificate and Log to the caller.
func (f httpFlags) config(token string) (mcp.Config, error) {
	var c checker
	c.address("LISTEN_ADDR", f.ListenAddr)
	cfg := mcp.Config{
		AllowAnon:      c.boolean("ALLOW_ANON", string(f.AllowAnon)),
		IgnoreTenants:  !c.boolean("TENANT_ISOLATION", cmp.Or(strings.TrimSpace(string(f.TenantIsolation)), "on")),
		AllowedOrigins: c.origins("ALLOWED_ORIGINS", f.AllowedOrigins),
		MaxOutputBytes: c.integer("MAX_OUTPUT_BYTES", f.MaxOutputBytes, 1, maxOutputBytes),
		Version:        version,
	}
	env := mcp.EnvLimits{
		Vars:       c.integer("MAX_ENV_VARS", f.MaxEnvVars, 1, maxEnvVars),
		ValueBytes: c.integer("MAX_ENV_VALUE_BYTES", f.MaxEnvValueBytes, 1, maxEnvValueBytes),
	}
	if c.boolean("ALLOW_ENV_INJECTION", string(f.AllowEnvInjection)) {
		cfg.Env = env
	}
	if cfg.Tokens = f.keyring(&c, token); cfg.Tokens == nil && !cfg.AllowAnon {
		c.check("AUTH_TOKEN", errors.New("not set; set it, SANDBOX_AUTH_TOKEN_FILE or SANDBOX_TOKENS_FILE, or SANDBOX_ALLOW_ANON=1 to serve without a token"))
	}
	return cfg, c.err
}

// keyring returns nil if no setting gives a token.
func (f httpFlags) keyring(c *checker, token string) *tokens.Keyring {
	var err error
	switch {
	case token != "" && f.AuthTokenFile != "":
		c.check("AUTH_TOKEN_FILE", errors.New("SANDBOX_AUTH_TOKEN is set too; use only one"))
	case token != "":
		token, err = cleanToken(token)
		c.check("AUTH_TOKEN", err)
	case f.AuthTokenFile != "":
		token, err = readToken(f.AuthTokenFile)
		c.check("AUTH_TOKEN_FILE", err)
	case f.TokensFile == "":
		return nil
	}
	keys, err := tokens.NewKeyring(token, f.TokensFile)
	if err == nil && keys.Len() == 0 {
		err = errors.New("the file has no tokens; add one with: loombox token new NAME")
	}
	c.check("TOKENS_FILE", err)
	return keys
}

// keyPair returns nil if TLS is off.
func (f httpFlags) keyPair() (*keyPair, error) {
	switch {
	case f.TLSCert == "" && f.TLSKey == "":
		return nil, nil
	case f.TLSKey == "":
		return nil, errors.New("SANDBOX_TLS_CERT: it needs SANDBOX_TLS_KEY too")
	case f.TLSCert == "":
		return nil, errors.New("SANDBOX_TLS_KEY: it needs SANDBOX_TLS_CERT too")
	}
	pair := &keyPair{certFile: f.TLSCert, keyFile: f.TLSKey}
	return pair, pair.load()
}
