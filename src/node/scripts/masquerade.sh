#!/bin/sh
# Written by nodeupd. Changes are overwritten.
#
# Traffic that leaves the cluster's range takes the node's address.
set -e

cluster='@CLUSTER@'

iptables -w -t nat -N IP-MASQ 2>/dev/null || iptables -w -t nat -F IP-MASQ
if [ -n "$cluster" ]; then
    iptables -w -t nat -A IP-MASQ -d "$cluster" -j RETURN
fi
iptables -w -t nat -A IP-MASQ -j MASQUERADE
iptables -w -t nat -C POSTROUTING -m addrtype ! --dst-type LOCAL -j IP-MASQ 2>/dev/null ||
    iptables -w -t nat -A POSTROUTING -m addrtype ! --dst-type LOCAL -j IP-MASQ
