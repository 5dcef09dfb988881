package attach

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/noun/settings"
)

func wantRefusal(t *testing.T, what any, err error, key string) {
	t.Helper()
	if (err == nil) != (key == "") || !strings.Contains(fmt.Sprint(err), key) {
		t.Errorf("%+v: got %v, want a refusal that names %q", what, err, key)
	}
}

func TestRefuseAll(t *testing.T) {
	for _, c := range []struct {
		when settings.When
		absence
		key string
	}{
		{settings.WhenMissing, absence{}, ""},
		{settings.WhenMissing, absence{served: true}, ""},
		{settings.WhenMissing, absence{served: true, hasPods: true, duration: 59 * time.Second}, "fallback.hold"},
		{settings.WhenMissing, absence{served: true, hasPods: true, duration: time.Minute}, ""},
		{settings.WhenMissing, absence{served: true, rebooted: true}, "fallback.hold"},
		{settings.WhenMissing, absence{served: true, rebooted: true, duration: time.Minute}, ""},
		{settings.WhenBootstrap, absence{}, ""},
		{settings.WhenBootstrap, absence{served: true, duration: time.Hour}, "fallback.when"},
		{settings.WhenNever, absence{duration: time.Hour}, "fallback.when"},
	} {
		wantRefusal(t, c, refuseAll(settings.Fallback{When: c.when, Hold: time.Minute}, c.absence), c.key)
	}
}

func TestRefusePod(t *testing.T) {
	some := settings.Fallback{Pods: []string{"kube-*/*"}, ExcludePods: []string{"*/secret-?"}}
	for pod, key := range map[string]string{
		"kube-system/dns": "", "default/web": `"fallback.pods"`, "kube-system/secret-1": "fallback.excludePods", "": `"fallback.pods"`,
	} {
		wantRefusal(t, pod, refusePod(some, pod), key)
	}
	wantRefusal(t, "no pod", refusePod(settings.Fallback{}, ""), "")
	wantRefusal(t, "no pod", refusePod(settings.Fallback{ExcludePods: []string{"*/*"}}, ""), "fallback.excludePods")
}
