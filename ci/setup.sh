# shellcheck shell=bash
# Installs what is missing and builds. Sourced by ./shardsim and the scripts beside this one.
# Every function prints to standard error only, and returns at once when there is nothing to do.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
cache=${SHARDSIM_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/shardsim}
preset=${SHARDSIM_PRESET:-release}
build=$root/build/$preset

torch_version=2.13.0
build_packages=(g++ cmake ninja-build ccache pkg-config python3 python3-venv libcli11-dev
  libhwy-dev libxxhash-dev libfyaml-dev libpcre2-dev nlohmann-json3-dev rapidjson-dev
  libcereal-dev libglib2.0-dev libkainjow-mustache-dev libmuparserx-dev libpugixml-dev
  libgtest-dev libgmock-dev libbenchmark-dev librapidcheck-dev libopenmpi-dev openmpi-bin
  libjemalloc-dev)

say() { echo "shardsim: $*" >&2; }

# Set-up that fails has checked nothing, which is exit code 3.
give_up() {
  say "$*"
  exit 3
}

# Runs a command while holding a lock on a folder, so that two calls never set up at once.
locked() {
  mkdir -p "$1" || give_up "cannot create $1"
  (flock 9 && "${@:2}" 9<&-) 9<"$1" </dev/null >&2 || exit 3
}

install_packages() {
  [[ -z ${SHARDSIM_OFFLINE:-} ]] || return 0
  command -v dpkg-query >/dev/null || return 0 # Elsewhere, CMake names what is missing.
  local package missing=() sudo=() installed
  installed=$(dpkg-query -W -f '${Package} ${db:Status-Status}\n' "$@" 2>/dev/null) || true
  for package; do
    [[ $'\n'$installed == *$'\n'"$package installed"* ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "installing ${missing[*]}"
  ((EUID == 0)) || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq || true # One dead source must not stop the others.
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" ||
    give_up "could not install: ${missing[*]}. Install them as root and try again."
}

# Prints the folder of this interpreter's PyTorch, if it has a release that the source builds on.
torch_folder() {
  "$1" - 2>/dev/null <<'EOF'
import sys
sys.path = [entry for entry in sys.path if entry]  # Not the caller's folder.
import importlib.metadata, importlib.util, os
assert importlib.metadata.version("torch").startswith(("2.11.", "2.12.", "2.13."))
print(os.path.dirname(importlib.util.find_spec("torch").origin))
EOF
}

install_torch() {
  local prefix=$1 conda
  conda=$(command -v micromamba mamba conda | head -n 1) || true
  say "installing PyTorch $torch_version into $prefix"
  if [[ -n $conda ]] && ! nvidia-smi -L &>/dev/null; then
    rm -rf "$prefix"
    "$conda" create -y -q -p "$prefix" --override-channels -c conda-forge \
      "pytorch=$torch_version=cpu_mkl*" && return
    say "conda-forge did not provide it; trying pip"
  fi
  python3 -m venv --clear "$prefix" && "$prefix/bin/pip" install -q "torch==$torch_version"
}

# Records, in $build/python, an interpreter that has PyTorch.
find_torch() {
  local python=${SHARDSIM_PYTHON:-python3} prefix=$cache/torch-$torch_version
  if ! torch_folder "$python" >/dev/null; then
    [[ -z ${SHARDSIM_PYTHON:-}${SHARDSIM_OFFLINE:-} ]] ||
      give_up "$python has no PyTorch from 2.11 to 2.13"
    if [[ ! -e $prefix/.complete ]]; then
      install_torch "$prefix" || give_up "could not install PyTorch $torch_version"
      touch "$prefix/.complete"
    fi
    python=$prefix/bin/python
  fi
  "$python" -c 'import sys; print(sys.executable)' >"$build/python"
}

configure() {
  locked "$cache" install_packages "${build_packages[@]}"
  if [[ -f $build/build.ninja && -f $build/configured && -e $build/libtorch/ATen ]] &&
    [[ $(<"$build/configured") == "$root ${SHARDSIM_PYTHON:-}" ]]; then
    return
  fi
  locked "$cache" find_torch
  rm -f "$build/CMakeCache.txt"
  cmake -S "$root" --preset "$preset" --log-level=WARNING \
    -DCMAKE_CXX_COMPILER_LAUNCHER="$(command -v ccache)" \
    -DSHARDSIM_INTERPRETER="$(<"$build/python")" \
    -DSHARDSIM_TORCH_DIR="$(torch_folder "$(<"$build/python")")" >/dev/null ||
    give_up "CMake could not configure the build"
  echo "$root ${SHARDSIM_PYTHON:-}" >"$build/configured"
}

configure_and_build() {
  configure
  [[ $(ninja -C "$build" -n "$@" 2>&1) != *"no work to do"* ]] || return 0
  # A compiler that reads LibTorch's headers takes up to 2 GiB, and a container may have a limit.
  local bytes limit jobs
  bytes=$(($(awk '/MemTotal/ {print $2}' /proc/meminfo) * 1024))
  limit=$(cat /sys/fs/cgroup/memory.max 2>/dev/null) || true
  if [[ $limit =~ ^[0-9]+$ ]] && ((limit < bytes)); then bytes=$limit; fi
  jobs=$((bytes >> 31))
  jobs=$((jobs < 1 ? 1 : jobs > $(nproc) ? $(nproc) : jobs))
  jobs=${SHARDSIM_BUILD_JOBS:-$jobs}
  [[ $jobs =~ ^[1-9][0-9]*$ ]] || give_up "SHARDSIM_BUILD_JOBS must be 1 or more, not '$jobs'"
  # With relative paths in its keys, the cache serves every checkout on the machine.
  CCACHE_DIR=$cache/ccache CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1 \
    ninja -C "$build" -j "$jobs" "$@" || give_up "the build failed"
}

# build TARGET...
build() { locked "$build" configure_and_build "$@"; }

create_tools() {
  [[ ! -e $tools/.complete ]] || return 0
  local python
  python=$(<"$build/python")
  say "installing the Python test tools into $tools"
  # The environment borrows the build's PyTorch, so that both sides of a comparison use the same.
  "$python" -m venv --clear "$tools" &&
    dirname "$(torch_folder "$python")" >"$(echo "$tools"/lib/python3.*/site-packages)/torch.pth" &&
    "$tools/bin/pip" install -q -r "$root/ci/requirements.txt" &&
    touch "$tools/.complete"
}

# Sets $tools to a Python environment that holds ci/requirements.txt. Call it after `build`.
install_tools() {
  tools=$cache/tools-$(cat "$root/ci/requirements.txt" "$build/python" | sha256sum | cut -c 1-12)
  locked "$cache" create_tools
}
