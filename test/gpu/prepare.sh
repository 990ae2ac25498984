#!/bin/bash
# Set-up shared by the GPU tests and the benchmark. Source it in the root of a checkout or bundle.
PATH=$PATH:/usr/sbin:$PWD/build/gpu/bin

# A bundle comes built.
build() {
  [[ -f package.json ]] || return 0
  GPUSLICE_PREPARE=test/sim test/prepare.sh
  npm run --silent build
  make -s -C test/gpu/programs
}

# enter SCRIPT ARGS...: checks the host, builds, and runs the script again in a private mount
# namespace. In that second run it returns at once.
enter() {
  [[ -z ${GPUSLICE_TEST_ENTERED-} ]] || return 0
  if ((EUID != 0)) || ! nvidia-smi --list-gpus &>/dev/null; then
    echo "This needs root and an NVIDIA GPU. 'npm test' runs on the simulated driver." >&2
    exit 1
  fi
  if ! python3 -c 'import pynvml, pytest' 2>/dev/null; then
    echo "This needs a Python under /usr or /opt with pytest, nvidia-ml-py, PyTorch, JAX and CuPy." >&2
    exit 1
  fi
  build
  GPUSLICE_TEST_ENTERED=1 exec unshare --mount --propagation private "$@"
}
