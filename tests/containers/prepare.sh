#!/bin/bash
# Install podman, Slurm and Apptainer on Debian 12, as root, and build the default image.
# It needs no Docker daemon and no image registry.
set -euo pipefail
build=$PWD/build/containers
mkdir -p "$build"

packages=(podman runc debootstrap munge slurmctld slurmd slurm-client qemu-user-static)
command -v docker > /dev/null || packages+=(docker.io)
if ! dpkg --status "${packages[@]}" &> /dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${packages[@]}" > /dev/null
fi
[[ -x $build/apptainer/bin/apptainer ]] || micromamba create -qy -p "$build/apptainer" -c conda-forge apptainer

export CONTAINERS_CONF=$PWD/tests/containers/containers.conf
if ! podman image exists localhost/tdamci-base; then
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Codename: bookworm' | sed -n 1p)
    debootstrap --variant=minbase --include=ca-certificates bookworm "$build/base" "$mirror" > /dev/null
    micromamba create -qy -p "$build/base/opt/python" --relocate-prefix /opt/python --always-copy \
        -c conda-forge "python=$(cat .python-version)"
    rm -rf "$build"/base/var/{cache/apt,lib/apt/lists}/*
    tar -C "$build/base" -c . \
        | podman import --change ENV=PATH=/opt/python/bin:/usr/sbin:/usr/bin - localhost/tdamci-base
    rm -rf "$build/base"
fi

podman build --pull-never --network host --format docker --layers --tag tdamci \
    --build-arg BASE_IMAGE=localhost/tdamci-base \
    ${PIP_INDEX_URL:+--build-arg "PIP_INDEX_URL=$PIP_INDEX_URL"} \
    ${SSL_CERT_FILE:+--secret "id=certificates,src=$SSL_CERT_FILE"} .
