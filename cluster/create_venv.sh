#!/bin/sh
# Creates .venv with the Python of .python-version. `make install` runs it in the project's root.
# PYTHON names an interpreter. PYTHON=download always downloads one into .venv, so that a copy of
# .venv also runs on machines that lack that version.
set -eu
version=$(cat .python-version)

has_version() {
  "$1" -c "import sys; sys.exit('%d.%d' % sys.version_info[:2] != '$version')" 2>/dev/null
}

fail() {
  echo "shotsweep requires Python $version, but $1." >&2
  echo "Install it, and run make again with PYTHON=/path/to/python$version." >&2
  exit 2
}

download_python() {
  if ! uv=$(command -v uv); then
    uv=.venv/uv/bin/uv
    python3 -m venv .venv/uv && .venv/uv/bin/pip install --quiet --retries 1 uv || return 1
  fi
  export UV_PYTHON_INSTALL_DIR="$PWD/.venv/interpreter"
  "$uv" python install --no-bin "$version" >&2 || return 1
  "$uv" python find --managed-python --system "$version"
}

case "${PYTHON:-}" in
  "")
    has_version .venv/bin/python && exit 0
    for interpreter in "python$version" python3 download; do
      has_version "$interpreter" && break
    done
    ;;
  download)
    [ -d .venv/interpreter ] && has_version .venv/bin/python && exit 0
    interpreter=download
    ;;
  *)
    has_version "$PYTHON" || fail "PYTHON=$PYTHON is not that version"
    has_version .venv/bin/python && exit 0
    interpreter=$PYTHON
    ;;
esac

rm -rf .venv
if [ "$interpreter" = download ]; then
  interpreter=$(download_python) || fail "it is not on PATH and uv could not download it"
fi
"$interpreter" -m venv .venv
