#!/bin/sh
# Run a command with loopback as its only network. Whatever it starts ends with it.
exec unshare --map-root-user --net --pid --fork --kill-child --mount-proc \
    sh -c 'ip link set lo up && "$@"; exit $?' isolated "$@"
