#!/bin/sh
# Written by nodeupd. Changes are overwritten.
#
# Some images drop all traffic that no rule accepts, which cuts pods off.

for chain in INPUT FORWARD; do
    iptables -w -S "$chain" | grep -qx -- "-P $chain DROP" || continue
    for protocol in tcp udp icmp; do
        iptables -w -C "$chain" -p "$protocol" -j ACCEPT 2>/dev/null ||
            iptables -w -A "$chain" -p "$protocol" -j ACCEPT || exit
    done
done
