#!/usr/bin/env bash
# Packs the built extension as a tarball and, where dpkg is present, as a Debian package.
. "$(dirname "$0")/env.sh"

umask 022
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# stage ROOT LIBRARY-FOLDER EXTENSION-FOLDER DOCUMENT-FOLDER
stage() {
    install -D -s -m 644 -t "$1/$2" "$built/idgen.so"
    install -D -m 644 -t "$1/$3" "$built"/extension/*
    mkdir -p "$1/$4"
    cp -R --no-preserve=mode README.md CHANGELOG.md LICENSE docs monitoring "$1/$4"
}

name=idgen-$version-pg$major-$(uname -m)
stage "$work/$name" lib extension .
tar -C "$work" --owner=0 --group=0 -czf "target/$name.tar.gz" "$name"
echo "target/$name.tar.gz"

if ! command -v dpkg-shlibdeps >/dev/null; then
    echo "The Debian package was skipped, since dpkg-dev is not installed."
    exit
fi
package=postgresql-$major-idgen
architecture=$(dpkg --print-architecture)
root=$work/debian/$package
stage "$root" "usr/lib/postgresql/$major/lib" "usr/share/postgresql/$major/extension" "usr/share/doc/$package"
mv "$root/usr/share/doc/$package"/{LICENSE,copyright}
mkdir "$root/DEBIAN"
touch "$work/debian/control"
# Its warnings are about the symbols that the server itself provides.
libraries=$(cd "$work" && dpkg-shlibdeps --warnings=0 -O "$root/usr/lib/postgresql/$major/lib/idgen.so")
cat >"$root/DEBIAN/control" <<CONTROL
Package: $package
Version: $version
Architecture: $architecture
Maintainer: The idgen maintainers
Installed-Size: $(du -sk "$root" | cut -f 1)
Depends: postgresql-$major, ${libraries#shlibs:Depends=}
Section: database
Priority: optional
Description: unique IDs for sharded PostgreSQL tables
 Snowflake IDs, segment counters, UUIDv7, ULID, base62 and opaque codes as
 column defaults. They stay unique through crashes, failovers and wrong clocks.
CONTROL
dpkg-deb --root-owner-group --build "$root" "target/${package}_${version}_$architecture.deb" >/dev/null
echo "target/${package}_${version}_$architecture.deb"
