package handover

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// newPod returns a ready pod. Its controller is "group/version Kind", or none.
func newPod(name, controller string, annotations ...string) corev1.Pod {
	pod := corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, UID: types.UID("uid-" + name)}}
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	if version, kind, ok := strings.Cut(controller, " "); ok {
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: version, Kind: kind, UID: "owner", Controller: new(true)}}
	}
	if annotations != nil {
		pod.Annotations = map[string]string{annotations[0]: annotations[1]}
	}
	return pod
}

func attachment(name string, stranded bool) Attachment {
	return Attachment{ContainerID: "id-" + name, Pod: "ns/" + name, UID: "uid-" + name, Stranded: stranded}
}

const replicaSet = "apps/v1 ReplicaSet"

func TestOnlyPodsThatWillBeRecreatedMove(t *testing.T) {
	finished, namesake, static := newPod("a", replicaSet), newPod("a", replicaSet), newPod("a", "v1 Node", corev1.MirrorPodAnnotationKey, "hash")
	finished.Status.Phase, namesake.UID, static.UID = corev1.PodFailed, "newer", "mirror"
	for name, tc := range map[string]struct {
		pod  corev1.Pod
		stay string
	}{
		"ReplicaSet":            {newPod("a", replicaSet), ""},
		"StatefulSet":           {newPod("a", "apps/v1 StatefulSet"), ""},
		"DaemonSet":             {newPod("a", "apps/v1 DaemonSet"), ""},
		"ReplicationController": {newPod("a", "v1 ReplicationController"), ""},
		"Job":                   {newPod("a", "batch/v1 Job"), "Job"},
		"Job that opts in":      {newPod("a", "batch/v1 Job", Annotation, "true"), "Job"},
		"bare":                  {newPod("a", ""), "no controller"},
		"bare that opts in":     {newPod("a", "", Annotation, "true"), "no controller"},
		"opted out":             {newPod("a", replicaSet, Annotation, "false"), "opts out"},
		"opted out, misspelt":   {newPod("a", replicaSet, Annotation, "No"), "opts out"},
		"unknown controller":    {newPod("a", "example.com/v1 StatefulSet"), "may not recreate"},
		"unknown that opts in":  {newPod("a", "example.com/v1 Fleet", Annotation, "true"), ""},
		"finished":              {finished, "finished"},
		"same name, other UID":  {namesake, "does not list"},
		"static":                {static, "static pod"},
	} {
		t.Run(name, func(t *testing.T) {
			plan := Plan([]Attachment{attachment("a", true)}, []corev1.Pod{tc.pod})
			if len(plan) != 1 || !strings.Contains(plan[0].Stay, tc.stay) || (plan[0].Stay == "") != (tc.stay == "") {
				t.Errorf("plan = %+v, want one pod with the reason %q", plan, tc.stay)
			}
		})
	}
}

func TestPlanListsEachStrandedPodOnceAndUnreadyOnesFirst(t *testing.T) {
	pods := []corev1.Pod{newPod("a", replicaSet), newPod("b", replicaSet), newPod("c", replicaSet), newPod("settled", replicaSet)}
	pods[2].Status.Conditions = nil
	noUID := attachment("b", true)
	noUID.UID = ""
	var order []string
	for _, e := range Plan([]Attachment{noUID, attachment("a", true), attachment("a", true), attachment("c", true), attachment("settled", false)}, pods) {
		order = append(order, e.Pod+e.Stay)
	}
	if want := []string{"ns/c", "ns/a", "ns/b"}; !slices.Equal(order, want) {
		t.Errorf("order = %q, want %q", order, want)
	}
}

// world is a node with the stranded pods a and b, and a clock.
type world struct {
	Node
	t     *testing.T
	pacer Pacer
	now   time.Time
}

func newWorld(t *testing.T) *world {
	w := &world{t: t, now: time.Unix(1000, 0)}
	w.add("a", true)
	w.add("b", true)
	return w
}

func (w *world) add(name string, stranded bool) *corev1.Pod {
	w.Attachments, w.Pods = append(w.Attachments, attachment(name, stranded)), append(w.Pods, newPod(name, replicaSet))
	return &w.Pods[len(w.Pods)-1]
}

func (w *world) remove(name string) {
	w.Attachments = slices.DeleteFunc(slices.Clone(w.Attachments), func(a Attachment) bool { return a.Pod == "ns/"+name })
	w.Pods = slices.DeleteFunc(slices.Clone(w.Pods), func(p corev1.Pod) bool { return p.Name == name })
}

func (w *world) after(d time.Duration) Step {
	w.now = w.now.Add(d)
	return w.pacer.Next(w.now, w.Node)
}

func (w *world) chooses(d time.Duration, name string) Entry {
	w.t.Helper()
	step := w.after(d)
	if step.Evict == nil || step.Evict.Pod != "ns/"+name {
		w.t.Fatalf("step = %+v, want the eviction of %s", step, name)
	}
	return *step.Evict
}

func (w *world) waits(d time.Duration, why string) Step {
	w.t.Helper()
	step := w.after(d)
	if step.Evict != nil || !strings.Contains(step.Wait, why) {
		w.t.Fatalf("step = %+v, want a wait for %q", step, why)
	}
	return step
}

func TestPodsMoveOneAtATime(t *testing.T) {
	w := newWorld(t)
	w.pacer.Evicted(w.chooses(0, "a"), w.Node)
	w.waits(time.Hour, "ns/a is terminating") // although the API server's cache does not show it yet

	w.remove("a")
	w.waits(0, "replacement of ns/a")
	replacement := w.add("a2", false)
	ready := replacement.Status.Conditions
	replacement.Status.Conditions = nil
	w.waits(10*time.Second, "replacement of ns/a")

	replacement.Status.Conditions = ready
	w.pacer.Evicted(w.chooses(0, "b"), w.Node)
	w.remove("b")
	w.waits(0, "replacement of ns/b")
	if step := w.after(minSettle); step != (Step{}) {
		t.Errorf("step = %+v, want none", step)
	}
}

func TestAReplacementThatNeverGetsReadyDelaysButDoesNotStop(t *testing.T) {
	w := newWorld(t)
	w.pacer.Evicted(w.chooses(0, "a"), w.Node)
	w.remove("a")
	w.add("a2", false).Status.Conditions = nil
	w.waits(0, "replacement")
	w.chooses(maxSettle, "b")
}

func TestARestartedAgentWaitsForThePodThatIsLeaving(t *testing.T) {
	w := newWorld(t)
	w.Pods[1].DeletionTimestamp = new(metav1.Now())
	w.waits(0, "ns/b is terminating")
}

func TestAnObstaclePauses(t *testing.T) {
	w := newWorld(t)
	w.Obstacle = "the latest ADD failed"
	if !w.waits(time.Hour, w.Obstacle).Paused {
		t.Error("the wait is not marked as a pause")
	}
	w.Obstacle = ""
	w.chooses(0, "a")
}

func TestARefusedPodBacksOffAndHoldsUpNoOther(t *testing.T) {
	w := newWorld(t)
	w.pacer.Refused(w.now, w.chooses(0, "a"), "budget")
	w.chooses(0, "b")
	w.remove("b")
	for _, seconds := range []int{2, 4, 8, 16, 30, 30} {
		if step := w.waits(time.Duration(seconds)*time.Second-1, "ns/a: budget"); step.Recheck != 1 {
			t.Errorf("a nanosecond before the retry, the recheck is in %v", step.Recheck)
		}
		entry := w.chooses(1, "a")
		w.pacer.Refused(w.now, entry, "budget")
	}
}

func TestEvictionsStopWhileReplacementsAreStrandedToo(t *testing.T) {
	w := newWorld(t)
	w.pacer.Evicted(w.chooses(0, "a"), w.Node)
	w.remove("a")
	w.add("a2", true)
	w.after(0)
	w.waits(minSettle, "still do not get the provider")
	w.waits(time.Hour, "still do not get the provider")

	w.add("proof", false)
	w.after(0)
	w.chooses(minSettle, "a2")
}

// evictsFirst evicts a, and lets the time pass in which a replacement would appear.
func (w *world) evictsFirst() {
	w.t.Helper()
	w.pacer.Evicted(w.chooses(0, "a"), w.Node)
	w.remove("a")
	if !w.waits(0, "replacement of ns/a").KeepTurn {
		w.t.Fatal("the turn ended while the pod was down")
	}
}

func TestAReplacementOnAnotherNodeProvesNothing(t *testing.T) {
	for name, prove := range map[string]func(*world){
		"a new pod":           func(w *world) { w.add("proof", false) },
		"a pod that has left": func(w *world) { w.Served = true },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.add("c", true)
			w.evictsFirst()
			if step := w.waits(time.Hour, "as a trial"); !step.Paused || step.KeepTurn {
				t.Errorf("step = %+v, want a pause that holds up no other node", step)
			}
			prove(w)
			w.pacer.Evicted(w.chooses(0, "b"), w.Node)
			w.remove("b")
			w.after(0)
			w.chooses(minSettle, "c")
		})
	}
}

func TestAReplacementWithoutANetworkHoldsUpEveryNode(t *testing.T) {
	w := newWorld(t)
	w.Served = true
	w.Pending = []corev1.Pod{newPod("pending-before", replicaSet)}
	w.evictsFirst()
	w.Pending = append(w.Pending, newPod("of-no-controller", ""), newPod("a2", replicaSet))
	if step := w.waits(time.Hour, "ns/a2, which replaces ns/a"); !step.Paused || !step.KeepTurn || step.Recheck == 0 {
		t.Errorf("step = %+v, want a pause that keeps and renews the turn", step)
	}
	w.Pending[2].Status.PodIP = "10.0.0.2"
	w.chooses(0, "b")
}

func TestPodsThatTheProviderMayNeedAreNoTrial(t *testing.T) {
	w := newWorld(t)
	w.NoTrial = true
	w.waits(time.Hour, "keep the bridge")
	w.Served = true
	w.chooses(0, "a")
}

func TestAnAbsenceEarnsAnotherTrialOnlyIfItStrandedAPod(t *testing.T) {
	w := newWorld(t)
	w.evictsFirst()
	w.pacer.Interrupt()
	w.waits(time.Hour, "as a trial")
	w.add("a2", true)
	w.chooses(0, "a2")
}
