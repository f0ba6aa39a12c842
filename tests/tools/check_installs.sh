#!/usr/bin/env bash
# Before a release: install the committed HEAD in each way that the manual names, and run the main job outside the
# checkout. It makes several release builds, so CI leaves it out. Set CARGO_TARGET_DIR to share their dependencies.
# PROFILE=dev makes debug builds instead. It needs cargo, and a python3 that has maturin.
set -euo pipefail
root=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export HERMES_HOME=$work/home
profile=${PROFILE:-release}
export MATURIN_PEP517_ARGS="--profile $profile"
unset SECATEUR_BIN PYTHONPATH
git clone -q "$root" "$work/source"
cp "$root/examples/prune.py" "$root/samples/coding-session.jsonl.gz" "$work"
cd "$work"

# Grows a store by copying, shrinks it again, and requires that rows went and that nothing is damaged.
main_job() {
  local secateur=("$1/bin/secateur" --db "$1/state.db" --json --yes)
  "${secateur[@]}" context replay --commit full --prune-tokens 12000 coding-session.jsonl.gz >/dev/null
  "${secateur[@]}" sessions dedupe | grep -E '"rows_removed": [1-9]'
  "${secateur[@]}" sessions check >/dev/null
  "${secateur[@]}" plugin enable --force >/dev/null
  "$1/plugins/secateur/bin/secateur" --version
  echo "ok: $1"
}

with_pip() {
  python3 -m venv "$1"
  "$1/bin/pip" install -q --disable-pip-version-check "$2"
  "$1/bin/python" prune.py | grep recalled
  main_job "$1"
}

(cd source && python3 -m maturin build --profile "$profile" --out ../dist && python3 -m maturin sdist --out ../dist)
with_pip wheel dist/*.whl
with_pip pip-git "git+file://$work/source"
with_pip sdist dist/*.tar.gz
cargo install -q --locked --profile "$profile" --root cargo-git --git "file://$work/source" secateur-cli
main_job cargo-git
(cd source && cargo package -q --workspace --locked)
echo "ok: cargo package"
