#!/bin/sh
# Runs before the package's files go. On a removal, as opposed to an upgrade,
# dpkg passes "remove" and rpm passes 0.
set -e

# dpkg is filling another root without a chroot; this machine is not the node.
[ -z "${DPKG_ROOT:-}" ] || exit 0

case "$1" in
remove | 0) ;;
*) exit 0 ;;
esac

# The agent goes first, or it would put back what uninstall removes.
if [ -d /run/systemd/system ]; then
	systemctl disable --now backstop-agent.service || true
fi

# A refusal is safe to pass over: the node's plugin is a copy that the package
# does not own, so it stays with its conf and goes on working.
if ! /usr/bin/backstopctl uninstall; then
	echo "backstop: the node still needs the plugin, so it stays, with its conf." >&2
	echo "backstop: to finish later, install the package again and remove it again." >&2
fi
