# shellcheck shell=bash
# Sourced by the test, benchmark and CI scripts: fetches real programs into a cache, once.

export BERTH_TOOLS=${BERTH_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/berth-tools}
tools_source=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

# fetch INSTALLER NAME SPEC...: the marker is written last, so an interrupted fetch starts again.
fetch() {
  local installer=$1 dir=$BERTH_TOOLS/$2
  shift 2
  [[ -f $dir/.fetched && $(<"$dir/.fetched") == "$*" ]] && return
  echo "fetching $* into $dir" >&2
  rm -rf "$dir"
  mkdir -p "$BERTH_TOOLS"
  "$installer" "$dir" "$@"
  echo "$*" >"$dir/.fetched"
}

from_pip() {
  python3 -m venv "$1"
  "$1/bin/pip" install --quiet --disable-pip-version-check "${@:2}"
}

# rattler is conda as a Python library, so neither micromamba nor conda has to be installed.
from_conda() {
  fetch from_pip rattler 'py-rattler>=0.15,<1'
  "$BERTH_TOOLS/rattler/bin/python" "$tools_source/conda_install.py" "$@"
}

# Unpacked and not installed, so that no service starts.
from_debian() {
  mkdir "$1"
  apt-get update -qq
  (cd "$1" && apt-get download -qq "${@:2}" && for package in ./*.deb; do dpkg-deb -x "$package" .; done)
}

fetch_control_plane() {
  fetch from_conda etcd etcd=3.4.16
  fetch from_conda kubernetes-1.34 kubernetes-server=1.34.3 kubernetes-client=1.34.3
  fetch from_conda kubernetes-1.30 kubernetes-server=1.30.3
  fetch from_conda helm kubernetes-helm=4.2.0
}

# Takes those on PATH, or else Debian's.
fetch_prometheus() {
  command -v prometheus >/dev/null && command -v promtool >/dev/null && return
  fetch from_debian promtool prometheus
  PATH=$PATH:$BERTH_TOOLS/promtool/usr/bin
}

fetch_spark() {
  fetch from_pip spark pyspark==4.1.1
  fetch from_conda java openjdk=17
}
