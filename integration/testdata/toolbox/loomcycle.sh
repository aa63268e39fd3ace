#!/bin/bash
# Stands in for loomcycle: reports how it was started, then builds something with
# each toolchain in the environment that Bashbox's fallback would leave.
set -eu

echo "user $(id -u):$(id -g) $(id -un) in $PWD with $*"
echo "program $(sha256sum <"$0" | cut -d' ' -f1)"
touch ~/.config/loomcycle/probe ~/.local/share/loomcycle/probe
echo "mounts $(stat -c %u:%g ~/.config/loomcycle ~/.local/share/loomcycle | xargs)"

kept=("PATH=$PATH")
for name in ${LOOMCYCLE_BASHBOX_FALLBACK_ALLOWED_ENV//,/ }; do
	kept+=("$name=${!name}")
done
echo "kept ${kept[*]%%=*}"
scrubbed() { env -i "${kept[@]}" "$@"; }

cd "$(mktemp -d)"

echo 'package main; func main() { println("go 42") }' >main.go
scrubbed go build -o go-program main.go
./go-program 2>&1

scrubbed cargo new -q --vcs none answer
echo 'fn main() { println!("rust 42"); }' >answer/src/main.rs
scrubbed cargo install -q --offline --debug --path answer
~/.cargo/bin/answer

echo 'int puts(const char *); int main(void) { puts("c 42"); }' >c.c
scrubbed make -s c
./c
echo 'extern "C" int puts(const char *); int main() { puts("c++ 42"); }' >cxx.cc
scrubbed clang++ -o cxx cxx.cc
./cxx

mkdir module
echo '{"name": "answer", "version": "1.0.0"}' >module/package.json
echo 'console.log("node 42")' >module/index.js
scrubbed npm install --silent --offline "./$(scrubbed npm pack --silent ./module)"
scrubbed node -e 'require("answer")'

mkdir -p wheel/answer-1.dist-info
echo 'print("python 42")' >wheel/answer.py
printf 'Metadata-Version: 2.1\nName: answer\nVersion: 1\n' >wheel/answer-1.dist-info/METADATA
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\n' >wheel/answer-1.dist-info/WHEEL
touch wheel/answer-1.dist-info/RECORD
scrubbed python3 -m zipfile -c answer-1-py3-none-any.whl wheel/*
scrubbed python3 -m venv --without-pip venv
scrubbed pip --python venv install -q --no-index answer-1-py3-none-any.whl
scrubbed venv/bin/python -c 'import answer'

echo "caches $(scrubbed go env GOCACHE) $(scrubbed npm config get cache) $(scrubbed pip cache dir)"
