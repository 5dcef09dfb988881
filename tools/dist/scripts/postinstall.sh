#!/bin/sh
# Runs after an install or an upgrade, under dpkg and rpm alike.
#
# Which layout suits a node is its operator's choice, so a package activates
# nothing. It only brings a node that already runs Backstop up to this version.
set -e

# dpkg is filling another root without a chroot; this machine is not the node.
[ -z "${DPKG_ROOT:-}" ] || exit 0

if ! /usr/bin/backstopctl install --upgrade; then
	echo "backstop: the node keeps its earlier plugin; run 'backstopctl install' to retry." >&2
fi

if [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
	systemctl try-restart backstop-agent.service || true
fi
