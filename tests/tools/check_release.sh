#!/usr/bin/env bash
# Run the programs of a released commit against today's code: check_release.sh COMMIT
# Those are its Python tests and examples, its library tests with the files that it wrote, and its command-line program,
# which is only compiled. It needs `cargo build` and tests/requirements.txt.
set -euo pipefail
commit=${1:?usage: check_release.sh COMMIT}
root=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
old=$root/target/programs-of-$commit
export CARGO_TARGET_DIR=$root/target SECATEUR_BIN=$root/target/debug/secateur
rm -rf "$old"
mkdir -p "$old"
git -C "$root" archive "$commit" | tar -x -C "$old"
cd "$old"

for part in python Cargo.toml Cargo.lock crates/secateur/{Cargo.toml,src,benches,tests/postgres} crates/secateur-cli/Cargo.toml; do
  rm -rf "$part"
  cp -r "$root/$part" "$part"
done
# Under another version, its build shares the dependencies in target/ and overwrites nothing of today's.
sed -i.bak '/^\[workspace.package\]/,/^version/s/^version = "\([0-9]*\.[0-9]*\)\..*"/version = "\1.999"/' Cargo.toml

cargo test -q --offline --test store
cargo run -q --offline --example prune > /dev/null
# Its program may need crates that today's no longer does.
git -C "$root" show "$commit:crates/secateur-cli/Cargo.toml" > crates/secateur-cli/Cargo.toml
cargo check -q --bins
PYTHONPATH=python python examples/prune.py > /dev/null
# These two judge that release's own wheel and manual.
pytest -q -n 2 -p no:cacheprovider tests/python --ignore tests/python/test_wheel.py -k "not manual"
