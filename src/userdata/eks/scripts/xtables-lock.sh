#!/bin/sh
# kube-proxy mounts this path, and would get a folder if the file were missing.
touch /run/xtables.lock
