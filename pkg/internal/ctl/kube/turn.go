package kube

import (
	"context"
	"errors"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
)

// TurnDuration is how long a turn lasts unless it is taken again.
const TurnDuration = time.Minute

// ErrNoLease means that the credentials may not take a Lease.
var ErrNoLease = errors.New("these credentials may not take the Lease")

// Turns lets a few nodes at a time do something. Each turn is a Lease, which
// exists only while it is held. client-go's leader election would bring in the
// whole clientset, and renews in the background whether or not its user is stuck.
type Turns struct {
	// The Leases are Name, Name-2 and so on, up to Count.
	Namespace, Name string
	Count           int

	held *coordinationv1.Lease
	// others has when each Lease was last seen to change. Expiry goes by that,
	// since the holder's clock need not agree with ours.
	others map[string]sighting
}

type sighting struct {
	version string
	at      time.Time
}

// Take takes or renews a turn. If none is free, it returns a node that has one.
func (t *Turns) Take(ctx context.Context, c *Client, now time.Time) (holder string, err error) {
	var names []string
	if t.held != nil {
		names = append(names, t.held.Name)
	}
	names = append(names, t.Name)
	for i := 2; i <= t.Count; i++ {
		names = append(names, fmt.Sprintf("%s-%d", t.Name, i))
	}
	for _, name := range names {
		switch holder, err = t.take(ctx, c, name, now); {
		case apierrors.IsForbidden(err):
			return "", fmt.Errorf("%w %s/%s", ErrNoLease, t.Namespace, name)
		case apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err):
			holder = "another node"
		case err != nil:
			return "", fmt.Errorf("take the Lease %s/%s: %w", t.Namespace, name, err)
		case holder == "":
			return "", nil
		}
		t.held = nil
	}
	return holder, nil
}

func (t *Turns) take(ctx context.Context, c *Client, name string, now time.Time) (holder string, err error) {
	lease := &coordinationv1.Lease{}
	write := t.leases(c.api.Put()).Name(name)
	switch err := t.leases(c.api.Get()).Name(name).Do(ctx).Into(lease); {
	case apierrors.IsNotFound(err):
		lease.Name, write = name, t.leases(c.api.Post())
	case err != nil:
		return "", err
	}
	if id := lease.Spec.HolderIdentity; id != nil && *id != "" && *id != c.node && !t.hasLapsed(lease, now) {
		return "node " + *id, nil
	}
	lease.Spec = coordinationv1.LeaseSpec{
		HolderIdentity: &c.node, LeaseDurationSeconds: new(int32(TurnDuration.Seconds())), RenewTime: new(metav1.NewMicroTime(now)),
	}
	if err := write.Body(lease).Do(ctx).Into(lease); err != nil {
		return "", err
	}
	t.held = lease
	return "", nil
}

func (t *Turns) hasLapsed(lease *coordinationv1.Lease, now time.Time) bool {
	if t.others == nil {
		t.others = map[string]sighting{}
	}
	if t.others[lease.Name].version != lease.ResourceVersion {
		t.others[lease.Name] = sighting{lease.ResourceVersion, now}
	}
	return now.Sub(t.others[lease.Name].at) >= TurnDuration
}

// IsHeld reports whether a turn was taken and not yet released.
func (t *Turns) IsHeld() bool { return t.held != nil }

// Release ends this node's turn, if it has one. If that fails, the turn lapses.
func (t *Turns) Release(ctx context.Context, c *Client) error {
	lease := t.held
	if t.held = nil; lease == nil {
		return nil
	}
	unchanged := &metav1.DeleteOptions{Preconditions: &metav1.Preconditions{ResourceVersion: &lease.ResourceVersion}}
	err := t.leases(c.api.Delete()).Name(lease.Name).Body(unchanged).Do(ctx).Error()
	if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
		return fmt.Errorf("release the Lease %s/%s: %w", t.Namespace, lease.Name, err)
	}
	return nil
}

func (t *Turns) leases(r *rest.Request) *rest.Request {
	return r.AbsPath("/apis/coordination.k8s.io/v1").Namespace(t.Namespace).Resource("leases").Timeout(requestTimeout)
}
