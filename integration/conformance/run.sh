#!/bin/bash
# Runs MCP's conformance suite against bin/loombox, anonymous and on loopback.
set -euo pipefail
cd "$(dirname "$0")/../.."
version=0.2.0-alpha.12 # 0.2 has the scenarios of revision 2026-07-28
suite=$PWD/.cache/conformance-$version
conda=$PWD/.cache/node-22
sudo=${SUDO-$([ "$(id -u)" = 0 ] || echo sudo)}

fail() { echo "conformance: $*" >&2; exit 1; }
has_node() { node -e 'process.exit(parseInt(process.versions.node) < 22 ? 1 : 0)' 2>/dev/null; }

if ! has_node; then
	if [ ! -x "$conda/bin/node" ] && command -v micromamba >/dev/null; then
		micromamba create -q -y -p "$conda" --override-channels -c conda-forge nodejs=22
	fi
	PATH=$conda/bin:$PATH
	hash -r
	has_node || fail "the suite needs Node 22 or later: put it on PATH, or install micromamba"
fi
if [ ! -e "$suite/node_modules/.bin/conformance" ]; then
	npm install --no-audit --no-fund --ignore-scripts --prefix "$suite" "@modelcontextprotocol/conformance@$version"
fi

work=$(mktemp -d) server= tries=0
finish() {
	if [ -n "$server" ]; then
		$sudo kill "$(cat "$work/pid")" || true
		wait "$server" || { cat "$work/log" >&2; fail "the server failed; its state is in $work"; }
	fi
	$sudo rm -rf --one-file-system "$work"
}
trap finish EXIT

# No scenario runs a command, so the host's shell is image enough.
{ echo /bin/sh; ldd /bin/sh | grep -o '/[^ ]*' || true; } | sed 's,^/,,' |
	tar -C / --dereference --hard-dereference -cf "$work/image.tar" -T -

# The suite sends the server's own origin, which must be listed like any other.
addr=$(node -e 'const s = net.createServer().listen(0, "127.0.0.1", () => { console.log("127.0.0.1:" + s.address().port); s.close() })')
: >"$work/log"
$sudo sh -c 'echo $$ >"$0" && exec env -i PATH="$PATH" "$@"' "$work/pid" "${LOOMBOX_TEST_BIN:-bin}/loombox" serve \
	--allow-anon --listen-addr "$addr" --allowed-origins "http://$addr" \
	--state-dir "$work/state" --image "$work/image.tar" 2>"$work/log" &
server=$!
until grep -q '"msg":"ready"' "$work/log"; do
	[ -d "/proc/$server" ] && ((++tries < 600)) || fail "the server did not become ready"
	sleep 0.2
done

# The suite's own exit code counts the scenarios that do not apply.
conformance=$suite/node_modules/.bin/conformance
"$conformance" list --server >"$work/scenarios"
"$conformance" server --url "http://$addr/mcp" --suite all --output-dir "$work/results" >"$suite/last.log" 2>&1 || true
node integration/conformance/judge.mjs "$work/scenarios" "$work/results" || fail "the suite's output is in $suite/last.log"
