# Environments for ./dev. Sourced, with $root and $ENGINEBUILD_DEV_HOME set.
#
# An environment NAME has two layers. The heavy one, shared by all checkouts, holds the programs of NAME.conda.txt and the
# Python packages of NAME.txt. The checkout's own .venv-NAME sees those and adds the project, installed editable.

digest() {
  cat "$@" | cksum | cut -d' ' -f1
}

base_of() {
  echo "$ENGINEBUILD_DEV_HOME/envs/$1-$(digest "$root/hack/env/$1.conda.txt")"
}

# step WHAT STAMP VALUE COMMAND...: runs the command unless the stamp holds the value. Shows its output only on failure.
step() {
  local what=$1 stamp=$2 value=$3 log
  shift 3
  [[ -f $stamp && $(<"$stamp") == "$value" ]] && return
  echo "dev: installing $what" >&2
  mkdir -p "$ENGINEBUILD_DEV_HOME"
  (
    if command -v flock >/dev/null; then flock 9; fi
    [[ -f $stamp && $(<"$stamp") == "$value" ]] && exit
    log=$("$@" 2>&1 </dev/null) || { echo "$log" >&2; exit 1; }
    echo "$value" >"$stamp"
  ) 9>"$ENGINEBUILD_DEV_HOME/install.lock"
}

create_conda() {
  local prefix=$1 pins=$2 conda
  conda=$(command -v micromamba || command -v mamba || command -v conda) || {
    echo "./dev needs micromamba, mamba or conda on PATH to install Python, PyTorch and MPI from conda-forge."
    return 1
  }
  rm -rf "$prefix"
  MAMBA_ROOT_PREFIX=$ENGINEBUILD_DEV_HOME/mamba \
    "$conda" create --yes --prefix "$prefix" --override-channels --channel conda-forge --file "$pins"
}

install_packages() {
  local base=$1 pins=$2
  shift 2
  "$base/bin/uv" pip install --python "$base/bin/python" --no-deps --compile-bytecode --requirements "$pins" "$@"
}

install_project() {
  local base=$1 venv=$2
  "$base/bin/python" -m venv --clear --without-pip --system-site-packages "$venv" &&
    "$base/bin/uv" pip install --python "$venv/bin/python" --no-deps --no-build-isolation --editable "$root" &&
    # A tool's own script would start the shared layer's Python, which cannot see the project.
    for tool in pytest mypy lint-imports; do
      if [[ -f $base/bin/$tool ]]; then
        { echo "#!$venv/bin/python"; tail -n +2 "$base/bin/$tool"; } >"$venv/bin/$tool" && chmod +x "$venv/bin/$tool"
      fi
    done
}

ensure_base() {
  step "the programs of hack/env/$1.conda.txt" "$(base_of "$1")/.conda" done \
    create_conda "$(base_of "$1")" "$root/hack/env/$1.conda.txt"
}

activate() {
  local base venv=$root/.venv-$1 pins=$root/hack/env/$1.txt
  base=$(base_of "$1")
  ensure_base "$1"
  step "the Python packages of hack/env/$1.txt" "$base/.packages" "$(digest "$pins")" \
    install_packages "$base" "$pins"
  step "this checkout in .venv-$1" "$venv/.project" \
    "$base $root $(sed -n '/^\[project.scripts/,/^$/p;/^version/p' "$root/pyproject.toml" | digest)" \
    install_project "$base" "$venv"
  export VIRTUAL_ENV=$venv PATH=$venv/bin:$base/bin:$PATH
}

# vLLM on conda-forge's CPU PyTorch, without the project.
activate_vllm() {
  local base pins=$root/hack/env/vllm.txt alone=$root/hack/env/vllm-alone.txt
  base=$(base_of vllm)
  ensure_base vllm
  step "the Python packages of hack/env/vllm.txt" "$base/.packages" "$(digest "$pins" "$alone")" \
    install_packages "$base" "$pins" --requirements "$alone"
  unset VIRTUAL_ENV
  export PATH=$base/bin:$PATH
}

# A benchmark's peer. It runs on the main environment, with a folder of its own packages first on its path.
ensure_llmcompressor() {
  local pins=$root/hack/env/llmcompressor.txt
  LLMCOMPRESSOR_PATH=$ENGINEBUILD_DEV_HOME/envs/llmcompressor-$(digest "$pins")
  export LLMCOMPRESSOR_PATH
  step "the Python packages of hack/env/llmcompressor.txt" "$LLMCOMPRESSOR_PATH/.packages" done \
    install_packages "$(base_of main)" "$pins" --target "$LLMCOMPRESSOR_PATH"
}

# The main environment with the packages of hack/env/NAME.txt, in the same way.
activate_main_with() {
  local pins=$root/hack/env/$1.txt folder
  folder=$ENGINEBUILD_DEV_HOME/envs/$1-$(digest "$pins")
  activate main
  step "the Python packages of hack/env/$1.txt" "$folder/.packages" done \
    install_packages "$(base_of main)" "$pins" --target "$folder"
  export PYTHONPATH=$folder
}

lock() {
  ensure_base main
  local compile=(
    "$(base_of main)/bin/uv" pip compile --quiet --python-version 3.12 --no-header --no-annotate
    --excludes hack/env/from-conda.txt
  )
  cd "$root"
  "${compile[@]}" pyproject.toml hack/env/main.in --extra operator --extra local --extra s3 --extra diffusion \
    --group dev --output-file hack/env/main.txt
  "${compile[@]}" pyproject.toml hack/env/compat.in --extra builder --extra diffusion --output-file hack/env/compat.txt
  "${compile[@]}" pyproject.toml --extra operator --constraints hack/env/main.txt --output-file hack/env/operator.txt
  "${compile[@]}" pyproject.toml --extra builder --constraints hack/env/main.txt --output-file hack/env/builder.txt
  "${compile[@]}" hack/env/vllm.in --output-file hack/env/vllm.txt
}
