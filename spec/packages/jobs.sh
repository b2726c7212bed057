# shellcheck shell=bash
# The main job of each part of an installed cumr. They run in the folder that has the examples.

# prints TEXT COMMAND...: the command succeeds, and its output has the text.
prints() {
    local output
    output=$("${@:2}" 2>&1) && [[ $output == *"$1"* ]] && return
    printf '%s\nExpected success, and: %s\n' "$output" "$1"
    return 1
}

# refuses TEXT COMMAND...: the command fails, and its output has the text.
refuses() {
    local output
    ! output=$("${@:2}" 2>&1) && [[ $output == *"$1"* ]] && return
    printf '%s\nExpected failure, and: %s\n' "$output" "$1"
    return 1
}

# run_hosts FOLDER
run_hosts() {
    local counted=$'1 releases of 1024 bytes\nlive allocations: 0'
    prints "$counted" "$1/policy_host" examples/counting.lua
    CUMR_POLICY=examples/counting.lua CUMR_SETTINGS=report=yes prints "$counted" "$1/plugin_host"
}

# run_script INTERPRETER
run_script() {
    prints $'freed: 1024, 2048, 4096\nlive allocations: 0' "$1" examples/recording.lua
}

# run_module FOLDER: the one with cumr.so. No other is searched, lest an older install answer.
run_module() {
    export LUA_CPATH="$1/?.so"
    run_script lua5.4
    LUA_CPATH+=";;"
    prints "ok 1 - a budget" lua5.4 "$(command -v busted)" --output=TAP examples/budget_spec.lua
}

# run_job COMMAND: a child with an empty environment is refused what passes the limit.
run_job() {
    prints "of the limit of 64 MiB; 1 refusal" "$1" run --backend sim --limit 64MiB --policy examples/by_size.lua \
        env -i ./job_host
}

# run_programs PREFIX
run_programs() {
    run_script "$1/bin/cumr-lua"
    prints examples/by_size.lua "$1/bin/cumr" replay log.csv.xz --policy examples/by_size.lua
    run_job "$1/bin/cumr"
    run_module "$1/lib/lua/5.4"
}

# run_python FOLDER: the one with the package.
run_python() {
    PYTHONPATH=$1 prints "$1/cumr/__init__.py 1024" python3 -c 'import cumr
policy = cumr.Policy("examples/training.lua", settings={"limit": "1MiB"})
with policy.allocate(1024):
    print(cumr.__file__, policy.quota_usage().used_bytes)'
}

# find_package PREFIX
find_package() {
    local directory
    directory=$(mktemp -d find-XXXX)
    cmake -S host -B "$directory" -DCMAKE_PREFIX_PATH="$1"
    grep -F "cumr_DIR:PATH=$1/" "$directory/CMakeCache.txt"
    cmake --build "$directory"
    run_hosts "$directory"
}

# pkg_config PREFIX
pkg_config() {
    local directory flags
    directory=$(mktemp -d pkg-config-XXXX)
    PKG_CONFIG_LIBDIR=$(dirname "$(find "$1" -name cumr.pc)")
    export PKG_CONFIG_LIBDIR LD_LIBRARY_PATH=$PKG_CONFIG_LIBDIR/..
    # As in a Makefile, a shell reads the flags, in which a path's spaces are escaped.
    flags=$(pkg-config --cflags --libs cumr-lua)
    sh -c "cc -o $directory/policy_host host/policy_host.c $flags"
    flags=$(pkg-config --cflags --libs cumr-plugin)
    sh -c "cc -o $directory/plugin_host host/plugin_host.c $flags"
    run_hosts "$directory"
}
