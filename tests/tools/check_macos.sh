#!/usr/bin/env bash
# Type-check all Rust code, tests too, for macOS on arm64, on a Linux machine. It needs micromamba.
# Without Apple's SDK no C can be compiled for that target, so stand-ins make empty files. Nothing is linked or run.
set -euo pipefail
cd "$(dirname "$0")/../.."
work=$PWD/target/macos
mkdir -p "$work"
[ -d "$work/rust" ] || micromamba create -q -y -p "$work/rust" -c conda-forge rust=1.96.0 rust-std-aarch64-apple-darwin

cat > "$work/make-empty-files" <<'END'
#!/usr/bin/env bash
while [ $# -gt 0 ]; do
  case $1 in
    -o) : > "$2" ;;
    *.a) echo '!<arch>' > "$1" ;;
    -E) echo '"clang"' ;;
  esac
  shift
done
END
chmod +x "$work/make-empty-files"
export CC_aarch64_apple_darwin=$work/make-empty-files AR_aarch64_apple_darwin=$work/make-empty-files SDKROOT=$work
PATH=$work/rust/bin:$PATH cargo check --locked --all-targets --target aarch64-apple-darwin --target-dir "$work/build"
