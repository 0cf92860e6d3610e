#!/bin/sh
# Installs, upgrades or removes forgeguard.
set -eu
umask 022

usage() {
    cat <<END
usage: install.sh [--prefix DIR] [--sha256 HEX] ARCHIVE
       install.sh [--prefix DIR] --remove

ARCHIVE is a path or a URL. Without --sha256, its checksum is read from ARCHIVE.sha256.
The prefix is ~/.local by default.
END
}

fail() {
    printf 'error: %s\n' "$1" >&2
    exit 1
}

fetch() {
    case $1 in
        http://* | https://*) curl --fail --silent --show-error --location --globoff "$1" ;;
        *) cat -- "$1" ;;
    esac >"$2" || fail "cannot read $1"
}

prefix=${HOME:+$HOME/.local} expected='' archive='' action=''
while [ $# -gt 0 ]; do
    case $#:$1 in
        *:-h | *:--help) usage; exit ;;
        1:--prefix | 1:--sha256) action=wrong ;;
        *:--prefix) prefix=$2; shift ;;
        *:--sha256) expected=${2:-none}; shift ;;
        *:--remove) action=${action}remove ;;
        *:-*) action=wrong ;;
        *) archive=$1 action=${action}install ;;
    esac
    shift
done
case $action in install | remove) ;; *) usage >&2; exit 2 ;; esac
case $prefix in
    '') fail "--prefix must name a folder" ;;
    /*) ;;
    *) prefix=$PWD/$prefix ;;
esac

# What was installed, so that no other file is ever removed. share/forgeguard is the user's data.
record=$prefix/share/doc/forgeguard/FILES

if [ "$action" = remove ]; then
    [ -f "$record" ] || fail "this script has installed nothing in $prefix"
    while IFS= read -r file; do rm -f "$prefix/$file"; done <"$record"
    rm "$record"
    rmdir "${record%/*}" 2>/dev/null || true
    printf 'Removed forgeguard from %s\n' "$prefix"
    exit
fi

work=$(mktemp -d)
: >"$work/files"
trap 'while IFS= read -r file; do rm -f "$prefix/$file.$$"; done <"$work/files"; rm -rf "$work"' EXIT
trap 'exit 1' HUP INT TERM

fetch "$archive" "$work/archive"
if [ -z "$expected" ]; then
    fetch "$archive.sha256" "$work/sha256"
    expected=$(awk '{ print $1; exit }' "$work/sha256")
fi
expected=$(printf %s "$expected" | tr -d '\r' | tr A-F a-f)
actual=$(if command -v sha256sum >/dev/null; then sha256sum; else shasum -a 256; fi <"$work/archive")
[ "${actual%% *}" = "$expected" ] || fail "the SHA-256 of $archive is ${actual%% *}, and not '$expected'"

mkdir "$work/tree"
tar -xzf "$work/archive" -C "$work/tree" --strip-components 1 || fail "cannot unpack $archive"
[ -f "$work/tree/bin/forgeguard" ] || fail "$archive holds no forgeguard"
(cd "$work/tree" && find bin share -type f) >"$work/files"

# All is first copied beside its place, so that a full disk or a binary for another system spoils nothing.
mkdir -p "${record%/*}"
while IFS= read -r file; do
    mkdir -p "$prefix/${file%/*}"
    cp "$work/tree/$file" "$prefix/$file.$$"
done <"$work/files"
version=$("$prefix/bin/forgeguard.$$" --version) || fail "the binary in $archive does not run on this system"

if [ -f "$record" ]; then
    grep -vxF -f "$work/files" "$record" | while IFS= read -r file; do rm -f "$prefix/$file"; done
fi
cp "$work/files" "$record"
# A rename is atomic, and a running forgeguard keeps its old file.
while IFS= read -r file; do mv -f "$prefix/$file.$$" "$prefix/$file"; done <"$work/files"

printf 'Installed forgeguard %s in %s\n' "$version" "$prefix"
case :$PATH: in *:"${prefix%/}/bin":*) ;; *) printf 'Add %s to your PATH\n' "${prefix%/}/bin" ;; esac
