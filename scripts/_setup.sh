# Sourced by the scripts beside it, once they have set $root.

venv=$root/.venv
tools=$root/.tools

note() { echo "$*" >&2; }
have() { command -v "$1" >/dev/null 2>&1; }

find_python() {
    for name in python3 python3.14 python3.13 python3.12 python3.11 python; do
        if "$name" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$name"
            return
        fi
    done
    note "fleetui needs Python 3.11 or newer on PATH."
    return 1
}

# Install the checkout into .venv with an extra: again only if it moved or pyproject.toml changed.
set_up() {
    stamp=$venv/.installed-$1
    if [ "$stamp" -nt "$root/pyproject.toml" ] && [ -x "$venv/bin/python" ] &&
        read -r installed_from <"$stamp" && [ "$installed_from" = "$root" ]; then
        return
    fi
    note "Setting up $venv. This happens once."
    if [ ! -x "$venv/bin/python" ]; then
        python=$(find_python)
        "$python" -m venv --clear --without-pip "$venv"
    fi
    if have uv; then
        installer="uv pip install --python"
    elif "$venv/bin/python" -m ensurepip >/dev/null 2>&1; then
        installer=pip_install
    else
        note "This Python cannot install packages. On Debian or Ubuntu: sudo apt install python3-venv"
        return 1
    fi
    $installer "$venv/bin/python" --quiet --editable "$root[$1]" >&2
    printf '%s\n' "$root" | tee "$venv/.installed-all" >"$stamp"
}

# Install the TypeScript SDK, and the tools that build and check clients/typescript, into .tools.
set_up_typescript() {
    manifest=$root/clients/typescript/package.json
    if ! cmp -s "$manifest" "$tools/typescript/installed.json"; then
        note "Installing the TypeScript SDK into $tools."
        mkdir -p "$tools/typescript" &&
            cp "$manifest" "$tools/typescript/" &&
            npm install --silent --ignore-scripts --no-package-lock --include=dev \
                --prefix "$tools/typescript" >&2 &&
            cp "$manifest" "$tools/typescript/installed.json" || return
    fi
    link=$root/clients/typescript/node_modules
    [ -e "$link" ] || ln -sfn "$tools/typescript/node_modules" "$link"
}

# Install releases of the CLIs into .tools, and print HARNESS=VERSION for each.
install_releases() {
    (cd "$root" && "$venv/bin/python" -m tests.support.releases "$@")
}

install_from_conda() {
    micromamba create --yes --quiet --channel conda-forge --prefix "$tools/$1" "$2"
}

# Install into .tools the CLIs and servers that the tests run, as far as they can be had.
install_real_parts() {
    if have npm; then
        install_releases oldest pinned >/dev/null || note "The CLIs could not be installed."
        set_up_typescript || note "The TypeScript SDK could not be installed."
    fi
    if [ -z "${WEED_BIN:-}" ] && [ ! -x "$tools/seaweedfs/bin/weed" ] && have micromamba; then
        note "Installing SeaweedFS into $tools."
        install_from_conda seaweedfs seaweedfs >&2 || note "SeaweedFS could not be installed."
    fi
    if [ ! -x "$tools/redis/bin/redis-server" ] && have micromamba; then
        note "Installing a Redis newer than Debian's into $tools."
        install_from_conda redis 'redis-server>=7.2' >&2 || note "It could not be installed."
    fi
}

pip_install() {
    interpreter=$1
    shift
    "$interpreter" -m pip install --disable-pip-version-check "$@"
}
