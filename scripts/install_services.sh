#!/usr/bin/env bash
# Installs the servers that scripts/services starts, into .services/ or $INCDT_SERVICES.
# Usage: scripts/install_services.sh [flink] [kafka] [postgresql] [s3]    (all when none is named)
set -euo pipefail

# In 4.09, several writers can win one conditional write.
SEAWEEDFS_VERSION=4.18
scripts=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
home=${INCDT_SERVICES:-$(dirname "$scripts")/.services}

fail() {
    echo "$1" >&2
    exit 2
}

need() {
    command -v "$1" >/dev/null || fail "$2"
}

install_jars() {
    local name=$1 folder=$home/$1 pom=$scripts/$1/pom.xml
    need java "The $name server needs Java, and there is no java on PATH. Install a JDK, version 17 or later."
    # The copy of the pom is written last, so it marks a finished install of these very versions.
    cmp -s "$pom" "$folder/pom.xml" && return
    need mvn "Installing the $name server needs Maven, and there is no mvn on PATH. Install Maven."
    echo "Installing the $name server into $folder" >&2
    rm -rf "$folder/lib" "$folder/pom.xml"
    mvn --batch-mode --quiet --file "$pom" dependency:copy-dependencies \
        -DincludeScope=runtime -DoutputDirectory="$folder/lib" >&2
    cp "$pom" "$folder/pom.xml"
}

install_s3() {
    local folder=$home/s3
    command -v weed >/dev/null && return
    [[ -x $folder/bin/weed ]] && compgen -G "$folder/conda-meta/seaweedfs-$SEAWEEDFS_VERSION-*" >/dev/null && return
    need micromamba "Installing the s3 server needs micromamba. Install it, or put SeaweedFS's weed on PATH."
    echo "Installing the s3 server into $folder" >&2
    micromamba create --quiet --yes --prefix "$folder" --override-channels --channel conda-forge \
        "seaweedfs=$SEAWEEDFS_VERSION" >&2
}

install_postgresql() {
    local folder=$home/postgresql
    command -v initdb >/dev/null && return
    compgen -G "/usr/lib/postgresql/*/bin/initdb" >/dev/null && return
    [[ -x $folder/bin/initdb ]] && return
    need micromamba "Installing the postgresql server needs micromamba. Install it, or your system's postgresql package."
    echo "Installing the postgresql server into $folder" >&2
    micromamba create --quiet --yes --prefix "$folder" --override-channels --channel conda-forge postgresql >&2
}

(($#)) || set -- flink kafka postgresql s3
for name; do
    [[ $name =~ ^(flink|kafka|postgresql|s3)$ ]] || fail "There is no service '$name'. Name any of: flink, kafka, postgresql, s3."
done
mkdir -p "$home"
home=$(cd "$home" && pwd)
for name; do
    case $name in
        postgresql | s3) "install_$name" ;;
        *) install_jars "$name" ;;
    esac
done
