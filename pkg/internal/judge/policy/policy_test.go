package policy

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/cni/chain"
	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
	"github.com/cni-backstop/backstop/pkg/internal/noun/profile"
	"github.com/cni-backstop/backstop/pkg/internal/noun/settings"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
)

var (
	answers = []Answer{No, Unknown, Yes}
	both    = []bool{false, true}
	records = []Record{NoRecord, OfThisBoot, OfEarlierBoot, Damaged, Unreadable, OfNewerFormat}
)

// Each row has one letter for each of Served (no, unknown, yes), and within
// that for Pods: "." admits, "w" names fallback.when and "h" fallback.hold.
func TestRefuseAll(t *testing.T) {
	for _, row := range []struct {
		when           settings.When
		held, rebooted bool
		want           string
	}{
		{settings.WhenMissing, true, false, ".hh hhh .hh"},
		{settings.WhenMissing, true, true, "hhh hhh hhh"},
		{settings.WhenMissing, false, false, "... ... ..."},
		{settings.WhenMissing, false, true, "... ... ..."},
		{settings.WhenBootstrap, true, false, ".ww www www"},
		{settings.WhenBootstrap, true, true, "hww www www"},
		{settings.WhenBootstrap, false, false, ".ww www www"},
		{settings.WhenBootstrap, false, true, ".ww www www"},
		{settings.WhenNever, true, false, "www www www"},
		{settings.WhenNever, true, true, "www www www"},
		{settings.WhenNever, false, false, "www www www"},
		{settings.WhenNever, false, true, "www www www"},
	} {
		got := ""
		for _, served := range answers {
			for _, pods := range answers {
				a := Absence{Duration: time.Minute, Served: served, Pods: pods, Rebooted: row.rebooted}
				if row.held {
					a.Duration--
				}
				_, key, _ := strings.Cut(fmt.Sprint(RefuseAll(settings.Fallback{When: row.when, Hold: time.Minute}, a)), `"fallback.`)
				got += (key + ".")[:1]
				if RefuseAll(settings.Fallback{When: row.when, Pods: []string{}}, a) == nil {
					t.Errorf("%+v: an empty list admits a pod", a)
				}
			}
			got += " "
		}
		if strings.TrimSpace(got) != row.want {
			t.Errorf("%+v: got %s", row, got)
		}
	}
}

func TestRefusePod(t *testing.T) {
	some := settings.Fallback{Pods: []string{"kube-*/*"}, ExcludePods: []string{"*/secret-?"}}
	for _, c := range []struct {
		settings.Fallback
		pod, key string
	}{
		{some, "kube-system/dns", ""},
		{some, "default/web", `"fallback.pods"`},
		{some, "kube-system/secret-1", "fallback.excludePods"},
		{some, "", `"fallback.pods"`},
		{settings.Fallback{}, "", ""},
		{settings.Fallback{Pods: []string{"*"}}, "default/web", ""},
		{settings.Fallback{ExcludePods: []string{"*/*"}}, "", "fallback.excludePods"},
	} {
		if err := RefusePod(c.Fallback, c.pod); (err == nil) != (c.key == "") || !strings.Contains(fmt.Sprint(err), c.key) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

// Each row has a letter for each answer on the link, without and then with a prevResult.
func TestOnRepeat(t *testing.T) {
	letters := map[Repeat]string{Proceed: ".", Replace: "r", RefuseAsAttached: "A", RefuseAsNewer: "N"}
	want := map[Record]string{
		NoRecord: "......", OfThisBoot: "rAArAA", OfEarlierBoot: "rrrrrr", Damaged: "rAAr..", Unreadable: "......", OfNewerFormat: "NNNNNN",
	}
	for _, record := range records {
		got := ""
		for _, hasPrev := range both {
			for _, link := range answers {
				got += letters[OnRepeat(record, link, hasPrev)]
			}
		}
		if got != want[record] {
			t.Errorf("record %d: got %s, want %s", record, got, want[record])
		}
	}
}

// Each row has a group for each tombstone. In it are: nothing else, an older pod, debts, both.
func TestSourceOf(t *testing.T) {
	letters := map[Source]string{FromRecord: "r", FromDebts: "d", FromCache: "c", FromGuess: "g", AlreadyGone: "."}
	const unusable = "gcgc gcgc gcgc gcgc "
	want := map[Record]string{
		NoRecord: "gcdd gcdd dddd .... ", OfThisBoot: "rrrr rrrr rrrr rrrr ", OfEarlierBoot: "dddd dddd dddd dddd ",
		Damaged: unusable, Unreadable: unusable, OfNewerFormat: unusable,
	}
	for _, record := range records {
		got := ""
		for _, tombstone := range []state.State{"", state.Deleting, state.Owed, state.Gone} {
			for _, hasDebts := range both {
				for _, isOlder := range both {
					source := SourceOf(Traces{record, tombstone, hasDebts, isOlder, false})
					got += letters[source]
					if source == FromGuess {
						source = FromNothing
					}
					if repeat := (Traces{record, tombstone, hasDebts, isOlder, true}); SourceOf(repeat) != source {
						t.Errorf("%+v: got %d", repeat, SourceOf(repeat))
					}
				}
			}
			got += " "
		}
		if got != want[record] {
			t.Errorf("record %d: got %s, want %s", record, got, want[record])
		}
	}
}

// Each row has: no copy and no patience, patience, a copy, both.
func TestAfterPlugin(t *testing.T) {
	letters := map[Step]string{NextPlugin: ".", RunCopy: "c", Stop: "s", Owe: "o"}
	for err, want := range map[error]string{
		nil:                                     "....",
		errors.New("any other"):                 "osos",
		&chain.Error{Kind: chain.Failed}:        "osos",
		&chain.Error{Kind: chain.TimedOut}:      "osos",
		&chain.Error{Kind: chain.FreedNothing}:  "oooo",
		&chain.Error{Kind: chain.CannotRun}:     "oocc",
		&chain.Error{Kind: chain.CalleeMissing}: "oocc",
	} {
		got := ""
		for _, hasCopy := range both {
			for _, isPatient := range both {
				got += letters[AfterPlugin(err, hasCopy, isPatient)]
			}
		}
		if got != want {
			t.Errorf("kind %d: got %s, want %s", chain.KindOf(err), got, want)
		}
	}
}

func TestShare(t *testing.T) {
	if patient, not := Share(45*time.Second, 2, true), Share(45*time.Second, 2, false); patient != 44*time.Second || not != 22*time.Second {
		t.Errorf("got %s with patience, and %s without", patient, not)
	}
}

func TestPlanReplay(t *testing.T) {
	for i := range 3 * 3 * 3 << 4 {
		is := func(bit int) bool { return i>>bit&1 == 1 }
		n := Neighbours{SameKey: answers[i>>4%3], SameContainer: answers[i>>4/3%3], SameName: answers[i>>4/9], Doubt: "the cause"}
		d := Debt{Neighbours: n, OwesPlugins: is(0), CanRun: is(1), ByPodName: is(2), MayBeRetried: is(3)}
		plan := PlanReplay(d)

		isClear := n.SameKey == No && n.SameContainer == No && (n.SameName == No || !d.ByPodName)
		if plan.RunPlugins != (isClear && d.CanRun) {
			t.Errorf("%+v: plugins run: %t", d, plan.RunPlugins)
		}
		if plan.Sweep != (n.SameKey == No && (!d.MayBeRetried || !d.OwesPlugins)) {
			t.Errorf("%+v: the sweep runs: %t", d, plan.Sweep)
		}
		waits := n.SameKey != No || d.CanRun && !isClear
		if (plan.Obstacle != "") != waits || GivesUp(plan, 2*MaxDebtAge) == waits || GivesUp(plan, MaxDebtAge) {
			t.Errorf("%+v: the obstacle is %q", d, plan.Obstacle)
		}
		if waits && max(n.SameKey, n.SameContainer, n.SameName) == Unknown && !strings.Contains(plan.Obstacle, n.Doubt) {
			t.Errorf("%+v: %q does not say what is unknown", d, plan.Obstacle)
		}
	}
}

func TestPause(t *testing.T) {
	ran := Replay{RunPlugins: true}
	for _, c := range []struct{ got, want time.Duration }{
		{Pause(ran, 1, 0), 2 * time.Second},
		{Pause(ran, 1000, 0), time.Minute},
		{Pause(Replay{Obstacle: "a pod"}, 0, 0), time.Minute},
		{Pause(Replay{}, 0, 0), time.Second},
		{Pause(Replay{}, 0, time.Minute), 15 * time.Second},
		{Pause(Replay{}, 0, time.Hour), time.Minute},
	} {
		if c.got != c.want {
			t.Errorf("got %s, want %s", c.got, c.want)
		}
	}
}

func TestBelieve(t *testing.T) {
	of := func(plugin string) profile.Profile {
		list, err := conflist.Parse([]byte(`{"name":"n",`+plugin+`}`), conflist.Defaults{})
		if err != nil {
			t.Fatal(err)
		}
		return profile.Of(list, t.TempDir())
	}
	cilium, kindnet, aws := of(`"type":"cilium-cni"`), of(`"type":"cni-kindnet"`), of(`"type":"aws-cni"`)
	multus := of(`"type":"multus","delegates":[{"name":"d","type":"calico"}]`)
	freed, down := errors.New("opening netns pinned at : no such file"), errors.New("dial cilium.sock: no such file")
	for _, c := range []struct {
		MainDel
		isPaid bool
	}{
		{MainDel{Profile: of(`"type":"acme"`), IsLate: true}, true},
		{MainDel{Profile: cilium, IsLate: true, Err: freed}, true},
		{MainDel{Profile: cilium, Err: freed}, false},
		{MainDel{Profile: cilium, IsLate: true, Err: down}, false},
		{MainDel{Profile: kindnet}, true},
		{MainDel{Profile: kindnet, IsLate: true}, false},
		{MainDel{Profile: aws}, true},
		{MainDel{Profile: aws, NoSign: "nothing listens"}, false},
		{MainDel{Profile: multus, IsLate: true}, false},
		{MainDel{Profile: multus, IsLate: true, HasCache: true}, true},
		{MainDel{Profile: multus, IsLate: true, Refused: true}, true},
	} {
		if err := Believe(c.MainDel); (err == nil) != c.isPaid {
			t.Errorf("%+v: got %v", c.MainDel, err)
		}
	}
}

func TestNotReadyGivesTheFirstCause(t *testing.T) {
	for want, r := range map[string]Readiness{
		"": {}, "no conf": {"no conf", "no socket", "busy", true}, "no socket": {"", "no socket", "busy", true},
		"busy": {"", "", "busy", true}, "ADD failed": {LastAddFailed: true},
	} {
		if got := NotReady(r); !strings.HasSuffix(got, want) || (got == "") != (want == "") {
			t.Errorf("%+v: got %q", r, got)
		}
	}
}

func TestSlowStatus(t *testing.T) {
	for slowFor, want := range map[time.Duration]string{0: "2s true", 59 * time.Second: "2s true", time.Minute: "10s true", 2 * time.Minute: "10s false"} {
		if got := fmt.Sprint(SlowStatus(state.StatusHistory{Succeeded: true}, slowFor)); got != want {
			t.Errorf("slow for %s: got %s", slowFor, got)
		}
		if got := fmt.Sprint(SlowStatus(state.StatusHistory{}, slowFor)); got != "10s false" {
			t.Errorf("with no success before: got %s", got)
		}
	}
}
