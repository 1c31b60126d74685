# Installs what the checks need. Source it from the project's root.

VENV=$PWD/target/venv

# Each argument is COMMAND:PACKAGE or FILE:PACKAGE. The Debian package is installed if the other is missing.
need_debian() {
  local missing=() pair as_root=()
  for pair in "$@"; do
    command -v "${pair%%:*}" >/dev/null || [ -e "${pair%%:*}" ] || missing+=("${pair##*:}")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}"
}

need_python() {
  python3 -m venv "$VENV" && "$VENV/bin/pip" install --quiet --disable-pip-version-check -r .ci/requirements.txt
}
