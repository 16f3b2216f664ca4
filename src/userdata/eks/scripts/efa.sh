#!/bin/bash
set -e
install_efa() {
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    cd "$work"
    dnf install -y wget
    wget -q --timeout=30 -O efa.tar.gz https://s3-us-west-2.amazonaws.com/aws-efa-installer/aws-efa-installer-latest.tar.gz
    tar -xzf efa.tar.gz --strip-components=1
    # Unattended, with GPUDirect.
    ./efa_installer.sh -y -g
    PATH=$PATH:/opt/amazon/efa/bin fi_info -p efa
}
