# shellcheck shell=bash
# What an installed cumr promises to the programs that are built against it.
: "${root:?}"

# headers_stand_alone PREFIX
headers_stand_alone() {
    local header flags=(-fsyntax-only -Wall -Wextra -Wpedantic -Werror "-I$1/include")
    diff <(ls "$root/src/include/cumr") <(ls "$1/include/cumr")
    for header in "$1"/include/cumr/*.h; do
        printf '#include <cumr/%s>\n' "${header##*/}"{,} >alone.h
        cc -x c -std=c11 "${flags[@]}" alone.h
        c++ -x c++ -std=c++11 "${flags[@]}" alone.h
    done
}

# sonames PREFIX
sonames() {
    local name
    for name in libcumr libcumr_lua libcumr_plugin; do
        prints "soname: [$name.so.0]" env LC_ALL=C readelf -d "$(find "$1" -name $name.so)"
    done
}

# mixed_releases PREFIX
mixed_releases() {
    local user refusal="version \`CUMR_PRIVATE_${version:?}' not found"
    cp -a "$1" mixed
    LC_ALL=C sed -i "s/CUMR_PRIVATE_$version/CUMR_PRIVATE_${version//[0-9]/9}/g" \
        "$(find mixed -name "libcumr.so.$version")"
    refuses "$refusal" mixed/bin/cumr-lua --version
    for user in cumr.so libcumr_lua.so libcumr_plugin.so; do
        refuses "$refusal" lua5.4 -e "assert(package.loadlib('$(find mixed -name $user)', '*'))"
    done
}

# check_names PREFIX LISTS [--add]; BEFORE is Lua code to run first.
check_names() {
    (cd "$root" && "$1/bin/cumr-lua" -e "${BEFORE:-}" spec/api/check.lua "$@")
}

# check_sees_losses PREFIX
check_sees_losses() {
    local prefix=$PWD/broken loss
    cp -a "$1" "$prefix"
    cp -r "$root/api" lists
    sed -i -e 's/REFUSED = 2/REFUSED = 20/; s/CUMR_ALIGNMENT 256/CUMR_ALIGNMENT 512/' \
        -e '/ cumr_poll(void)/d; s/cumr_sim_fail_call(size_t/cumr_sim_fail_call(int/' \
        -e 's/^    size_t memory;/int first;&/' "$prefix"/include/cumr/*.h
    LC_ALL=C sed -i 's/--json/--yaml/g' "$prefix/bin/cumr-lua"
    echo "variable CUMR_GONE" >>lists/commands.txt
    cp -r lists lists-before
    if BEFORE='local cumr = require "cumr"; cumr.poll, cumr.Trace.flush = nil' \
        check_names "$prefix" "$PWD/lists" --add >losses; then return 1; fi
    for loss in "constant CUMR_ERROR_REFUSED:" "macro CUMR_ALIGNMENT:" cumr_poll@CUMR_0.1 \
        cumr_sim_fail_call@CUMR_0.1 "field cumr_sim_options.memory:" "cumr.poll()" \
        "cumr.Trace.flush()" "cumr-lua replay --json" "variable CUMR_GONE"; do
        prints ".txt: $loss" grep '^gone or changed' losses
    done
    prints "libcumr.so exports cumr_poll@CUMR_0.1, which is neither" cat losses
    diff -r lists-before lists
}

# check_sees_additions PREFIX
check_sees_additions() {
    cp -r "$root/api" short-lists
    sed -i 1d short-lists/{commands,functions,lua,types}.txt
    refuses "./dev api" check_names "$1" "$PWD/short-lists"
    check_names "$1" "$PWD/short-lists" --add
    diff -r "$root/api" short-lists
}
