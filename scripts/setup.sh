# The set-up steps that the scripts share. Each step skips what is already done, and writes only to
# stderr, so that stdout belongs to tandem.
# shellcheck shell=bash

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=$root/build

# shellcheck disable=SC2034 # The scripts use it.
build_packages=(
  ca-certificates ccache cmake g++ ibverbs-providers ninja-build pkg-config python3-venv
  libabsl-dev libboost-dev libcli11-dev libfmt-dev libgrpc++-dev libibverbs-dev
  libpcre2-dev libprotobuf-dev libspdlog-dev libssl-dev libtomlplusplus-dev libutf8proc-dev
  libxxhash-dev nlohmann-json3-dev prometheus-cpp-dev protobuf-compiler protobuf-compiler-grpc
  libcurl4-openssl-dev zlib1g-dev
)
# CPack needs these to find a package's dependencies.
packing_packages=(dpkg-dev file)
# These are needed to compile and link the tests and benchmarks.
test_build_packages=(
  libbenchmark-dev libboost-context-dev libgmock-dev libgtest-dev libsimde-dev lld
)
# shellcheck disable=SC2034
test_packages=(
  clang-format-14 clang-tidy-22 cpio curl iperf3 iproute2 kmod openssl qemu-system-x86 shellcheck
  systemd "${packing_packages[@]}" "${test_build_packages[@]}"
)

step() { echo "==> $*" >&2; }

die() {
  echo "error: $*" >&2
  exit 1
}

apt_as_root() {
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -q
    -o Acquire::Retries=3 -o DPkg::Lock::Timeout=300)
  [[ $EUID -eq 0 ]] || apt=(sudo "${apt[@]}")
  "${apt[@]}" "$@" >&2 </dev/null
}

# Runs `apt-get update`, once for each script. It fails if any of the user's sources is broken, but
# the packages may all come from other sources, so that is only reported.
update_package_lists() {
  [[ -z ${package_lists_updated:-} ]] || return 0
  apt_as_root update || step "Some package lists were not updated"
  package_lists_updated=1
}

# Installs the Debian packages given.
install_packages() {
  local missing=() package
  if ! command -v apt-get >/dev/null; then
    step "No apt-get here; assuming that equivalents of these are installed: $*"
    return
  fi
  for package in "$@"; do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done
  [[ ${#missing[@]} -gt 0 ]] || return 0

  [[ $EUID -eq 0 ]] || command -v sudo >/dev/null ||
    die "there is no sudo; as root, run: apt-get install ${missing[*]}"
  step "Installing ${missing[*]}"
  update_package_lists
  apt_as_root install -y --no-install-recommends "${missing[@]}"
}

# Prints a hash of what build/venv should be. A virtual environment holds its own path, so a
# checkout that has been moved needs a new one.
venv_hash() { cat "$root"/scripts/requirements/*.txt - <<<"$build/venv" | sha256sum; }

# Makes an empty build/venv, unless there is one for the current requirements.
create_venv() {
  [[ $(cat "$build/venv/created" 2>/dev/null) != "$(venv_hash)" ]] || return 0
  step "Creating $build/venv"
  /usr/bin/python3 -m venv --clear "$build/venv"
  venv_hash >"$build/venv/created"
}

# Installs scripts/requirements/$1.txt into build/venv, after create_venv.
install_python() {
  [[ ! -f $build/venv/$1.installed ]] || return 0
  step "Installing Python packages into $build/venv"
  "$build/venv/bin/python" -m pip install --disable-pip-version-check \
    -r "$root/scripts/requirements/$1.txt" >&2
  touch "$build/venv/$1.installed"
}

# Unpacks XGrammar's source into build/venv, after create_venv.
install_xgrammar() {
  local folder=$build/venv/src/xgrammar list=$root/scripts/requirements/xgrammar.txt
  ! cmp -s "$list" "$folder/installed" || return 0
  step "Unpacking XGrammar into $folder"
  rm -rf "$folder"
  PIP_CONSTRAINT=xgrammar-build.txt env -C "${list%/*}" \
    "$build/venv/bin/python" -m pip download --disable-pip-version-check --no-deps \
    --dest "$folder" -r "$list" >&2
  tar -xmf "$folder"/*.tar.gz -C "$folder" --strip-components=1 --no-same-owner
  cp "$list" "$folder/installed"
}

# Installs CUTLASS and NCCL into build/cuda, and the rest of CUDA unless CUDA 13 is on PATH.
install_cuda() {
  local lists=(-r "$root/scripts/requirements/cuda-libraries.txt") wanted
  [[ $(nvcc --version 2>/dev/null) == *"release 13."* ]] ||
    lists+=(-r "$root/scripts/requirements/cuda.txt")
  wanted=$(cat "$root"/scripts/requirements/cu*.txt - <<<"${#lists[@]}" | sha256sum)
  [[ $(cat "$build/cuda/installed" 2>/dev/null) != "$wanted" ]] || return 0
  step "Installing CUDA packages into $build/cuda"
  rm -rf "$build/cuda"
  "$build/venv/bin/python" -m pip install --disable-pip-version-check --no-deps --no-compile \
    --target "$build/cuda" "${lists[@]}" >&2
  echo "$wanted" >"$build/cuda/installed"
}

# configure [CMAKE OPTION...]
configure() {
  CMAKE_GENERATOR=Ninja cmake -S "$root" -B "$build" --log-level=WARNING "$@" >/dev/null
}

# compile TARGET... builds the targets, after configure.
compile() {
  local jobs cores
  # Leave each compiler about 3 GiB.
  jobs=$(awk '/^MemAvailable:/ { print 1 + int($2 / (3 * 2^20)) }' /proc/meminfo)
  cores=$(nproc)
  step "Building (the first time takes several minutes)"
  cmake --build "$build" --parallel "$((jobs < cores ? jobs : cores))" --target "$@" >&2
}

# compile_while FUNCTION TARGET... builds the targets while the function installs what the build
# does not need. It waits for both, and fails if either one fails.
compile_while() {
  local installer status=0
  "$1" >"$build/install.log" 2>&1 &
  installer=$!
  compile "${@:2}" || status=$?
  if ! wait "$installer"; then
    cat "$build/install.log" >&2
    die "an installation failed"
  fi
  grep '^==> ' "$build/install.log" >&2 || true
  return "$status"
}

# Runs a command while no other script is setting up this checkout.
exclusively() {
  mkdir -p "$build"
  {
    flock --nonblock 9 || { step "Waiting for another script's set-up" && flock 9; }
    "$@"
  } 9>"$build/setup.lock"
}
