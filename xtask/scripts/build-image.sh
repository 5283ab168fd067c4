#!/bin/sh
# Builds the Dockerfile with no registry and no container engine. Runs as root, in a mount namespace
# of its own.
#
#   build-image.sh CHECKOUT FOLDER TOOLCHAIN TAG
#
# FOLDER has `sources.list` and `vendor`, and gets `tenantry.tar`. The base file systems and the
# compiled dependencies stay there for the next build.

set -eu
checkout=$1 toolchain=$3 tag=$4
cd "$2"
storage=$(mktemp -d "$PWD/storage.XXXXXX")
# The caller must be able to delete what stays.
trap 'rm -rf "$storage"; chown -R --reference=. .' EXIT
trap 'exit 1' INT TERM

buildah() {
    TMPDIR=$storage command buildah --root "$storage/images" --runroot "$storage/run" \
        --storage-driver vfs "$@"
}

# base_image NAME PACKAGES [BUILDAH_CONFIG_ARGUMENTS...]
base_image() {
    name=$1 packages=$2
    shift 2
    files=base-$(echo "$name $packages" | tr -c 'a-z0-9.\n' -).tar
    if [ ! -e "$files" ]; then
        # Debian's slim image leaves out the same folders.
        TMPDIR=$storage mmdebstrap --quiet --variant=minbase --include="$packages" \
            --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/info/*' \
            --dpkgopt='path-exclude=/usr/share/locale/*' --dpkgopt='path-exclude=/usr/share/man/*' \
            bookworm "$storage/base.tar" sources.list
        mv "$storage/base.tar" "$files"
    fi
    container=$(buildah from scratch)
    buildah add --quiet "$container" "$files" /
    buildah config "$@" "$container"
    buildah commit --quiet --rm "$container" "$name"
}

path=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
base_image debian:bookworm-slim apt --env "PATH=$path"
# The real image has these packages and many more, so what builds here builds there.
base_image rust:1.95-bookworm gcc,libc6-dev,make --env "PATH=/mnt/toolchain/bin:$path" \
    --env CARGO_HOME=/mnt/cargo --env CARGO_TARGET_DIR=/mnt/cargo/target

mkdir -p cargo
cat > cargo/config.toml <<'END'
source.crates-io.replace-with = "vendor"
source.vendor.directory = "/mnt/vendor"
END

# Cargo goes by modification times, so it would miss a file that was saved between the last build's
# COPY and its compilation. Only the dependencies are reused.
rm -rf cargo/target/*/.fingerprint/tenantry-*

buildah build --isolation chroot --pull-never --format docker --tag "$tag" \
    --volume "$toolchain:/mnt/toolchain:ro" --volume "$PWD/vendor:/mnt/vendor:ro" \
    --volume "$PWD/cargo:/mnt/cargo" "$checkout"
buildah push --quiet "$tag" "docker-archive:$storage/tenantry.tar:$tag"
mv "$storage/tenantry.tar" .
