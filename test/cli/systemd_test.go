package cli

import (
	"testing"
	"time"

	"github.com/cni-backstop/backstop/test/internal/lab"
	"github.com/cni-backstop/backstop/test/internal/need"
)

// A user's systemd runs the units as PID 1 would, and starts nothing else.
func TestSystemdRestoresThePlugin(t *testing.T) {
	t.Parallel()
	systemd := need.Program(t, "/lib/systemd/systemd")
	n := lab.Boot(t, lab.Options{})
	n.Run(t, "sh", "-ec", `rm -rf /etc/systemd; mkdir -p /run/systemd/system /run/user/0 /etc/systemd/system
		echo [Unit] | tee /etc/systemd/system/multi-user.target >/etc/systemd/system/basic.target`)
	n.Run(t, ctl, "install")
	restored := func(when string) {
		t.Helper()
		lab.Eventually(t, time.Minute, "the plugin is back "+when, func() error {
			_, err := n.Try("sh", "-ec", `cmp "$0" /opt/cni/bin/backstop; cmp "$0" /opt/cni/bin/loopback; ! ls -A /opt/cni/bin | grep spare`, plugin)
			return err
		})
	}
	n.Remove(t, ownBinary)
	n.Daemon(t, "env", "XDG_RUNTIME_DIR=/run/user/0", "SYSTEMD_UNIT_PATH=/etc/systemd/system", systemd, "--user", "--unit=multi-user.target", "--log-target=console")
	restored("at boot")
	for _, upgrade := range []string{"rm /opt/cni/bin/*", "mkdir /opt/new; mv /opt/cni/bin /opt/old; mv /opt/new /opt/cni/bin", "rm -r /opt/cni"} {
		lab.Eventually(t, time.Minute, "the service has ended", func() error {
			_, err := n.Try("sh", "-c", `XDG_RUNTIME_DIR=/run/user/0 systemctl --user show backstop-restore.path | grep SubState=waiting`)
			return err
		})
		n.Run(t, "sh", "-ec", upgrade)
		restored("after " + upgrade)
	}
}
