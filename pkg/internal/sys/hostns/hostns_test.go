package hostns

import "testing"

func TestIsHost(t *testing.T) {
	host := Identity{Mount: 1, Network: 1, RootDev: 1, RootIno: 2}
	private := Identity{Mount: 2, Network: 1, RootDev: 1, RootIno: 2}
	container := Identity{Mount: 3, Network: 1, RootDev: 9, RootIno: 9}
	pod := Identity{Mount: 1, Network: 4, RootDev: 1, RootIno: 2}
	for name, c := range map[string]struct {
		self, init, runtime Identity
		want                bool
	}{
		"on the host":                       {host, host, host, true},
		"the runtime has private mounts":    {host, host, private, true},
		"the caller has private mounts":     {private, host, host, false},
		"in the runtime's own container":    {container, host, container, true},
		"in a container with its own PID 1": {container, container, host, false},
		"in a pod's network":                {pod, host, host, false},
		"no call since the boot":            {host, host, Identity{}, true},
		"no call, and not with PID 1":       {container, host, Identity{}, false},
	} {
		if got := isHost(c.self, c.init, c.runtime); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
