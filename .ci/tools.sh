# Installs what the checks need. Source it from the project's root.

VENV=$PWD/target/venv

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Each argument is COMMAND:PACKAGE or FILE:PACKAGE. The Debian package is installed if the other is missing.
need_debian() {
  local missing=() pair
  for pair in "$@"; do
    command -v "${pair%%:*}" >/dev/null || [ -e "${pair%%:*}" ] || missing+=("${pair##*:}")
  done
  ((${#missing[@]})) || return 0
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}"
}

# Installs packages of conda-forge into the environment PREFIX, unless that has COMMAND.
#   need_conda PREFIX COMMAND PACKAGE...
need_conda() {
  local prefix=$1 command=$2
  shift 2
  [ ! -x "$prefix/bin/$command" ] || return 0
  if ! command -v micromamba >/dev/null; then
    echo "This check installs $* from conda-forge with micromamba, which is not on the PATH." >&2
    echo "Install micromamba, or make $prefix a conda environment that has them." >&2
    return 1
  fi
  micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@"
}

need_python() {
  python3 -m venv "$VENV" && "$VENV/bin/pip" install --quiet --disable-pip-version-check -r .ci/requirements.txt
}
