package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
	apiversion "k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/rest"
)

// The chart's names.
const (
	chartLabel      = "app.kubernetes.io/name=keymount"
	policyName      = "keymount"
	taintPolicyName = "keymount-startup-taint"
)

const admissionAPI = "/apis/admissionregistration.k8s.io/"

// action is something that the driver's account may be allowed to do.
type action struct{ verb, group, resource, namespace string }

// cluster is all that the checks know. A pointer is nil for what does not exist.
type cluster struct {
	Options
	version    *version.Version
	nodes      []corev1.Node
	csiNodes   []storagev1.CSINode
	csiDriver  *storagev1.CSIDriver
	namespaces []corev1.Namespace

	// driver is the DaemonSet in the driver's namespace. Those with its label in
	// other namespaces are only a hint, since any tenant can make one.
	driver    *appsv1.DaemonSet
	elsewhere []string
	pods      []corev1.Pod
	warnings  []corev1.Event
	may       map[action]bool

	// policyAPI is the version of MutatingAdmissionPolicy that is served, if any.
	// The fields that the checks read are the same in each.
	policyAPI      string
	policy         *admissionv1.MutatingAdmissionPolicy
	policyBindings []admissionv1.MutatingAdmissionPolicyBinding
	taintPolicy    *admissionv1.ValidatingAdmissionPolicy
	taintBinding   *admissionv1.ValidatingAdmissionPolicyBinding
}

func survey(ctx context.Context, config *rest.Config, opts Options) (*cluster, error) {
	a, err := newAPI(config)
	if err != nil {
		return nil, err
	}
	c := &cluster{Options: opts}
	// This goes first, so that a cluster that does not answer always gives the same error.
	info, err := decode[apiversion.Info](ctx, a.Get().AbsPath("/version"))
	if err != nil {
		return nil, err
	}
	if c.version, err = version.ParseGeneric(info.GitVersion); err != nil {
		return nil, fmt.Errorf("the API server's version: %w", err)
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, read := range []func(context.Context, api) error{c.readNodes, c.readDriver, c.readAdmission} {
		group.Go(func() error { return read(ctx, a) })
	}
	return c, group.Wait()
}

func (c *cluster) readNodes(ctx context.Context, a api) (err error) {
	if c.nodes, err = list[corev1.Node](ctx, a, corev1.LabelOSStable+"!=windows", "", "/api/v1/nodes"); err != nil {
		return err
	}
	c.csiNodes, err = list[storagev1.CSINode](ctx, a, "", "", "/apis/storage.k8s.io/v1/csinodes")
	return err
}

func (c *cluster) readDriver(ctx context.Context, a api) (err error) {
	if c.csiDriver, err = get[storagev1.CSIDriver](ctx, a, "/apis/storage.k8s.io/v1/csidrivers", c.DriverName); err != nil {
		return err
	}
	sets, err := list[appsv1.DaemonSet](ctx, a, chartLabel, "", "/apis/apps/v1/daemonsets")
	if err != nil {
		return err
	}
	for i, set := range sets {
		if set.Namespace == c.DriverNamespace {
			c.driver = &sets[i]
		} else {
			c.elsewhere = append(c.elsewhere, set.Namespace)
		}
	}
	if c.driver == nil {
		return nil
	}
	if c.pods, err = list[corev1.Pod](ctx, a, chartLabel, "", "/api/v1/namespaces", c.DriverNamespace, "pods"); err != nil {
		return err
	}
	if c.warnings, err = list[corev1.Event](ctx, a, "", "type=Warning", "/api/v1/namespaces", c.DriverNamespace, "events"); err != nil {
		return err
	}
	actions := slices.Concat(ownActions(), impersonationActions(), taintActions())
	for _, namespace := range c.trusted() {
		actions = append(actions, trustedActions(namespace)...)
	}
	c.may = map[action]bool{}
	for _, do := range actions {
		c.may[do], err = a.allowed(ctx, c.DriverNamespace, c.driver.Spec.Template.Spec.ServiceAccountName,
			authorizationv1.ResourceAttributes{Verb: do.verb, Group: do.group, Resource: do.resource, Namespace: do.namespace})
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *cluster) readAdmission(ctx context.Context, a api) (err error) {
	if c.namespaces, err = list[corev1.Namespace](ctx, a, "", "", "/api/v1/namespaces"); err != nil {
		return err
	}
	if c.taintPolicy, err = get[admissionv1.ValidatingAdmissionPolicy](ctx, a, admissionAPI, "v1/validatingadmissionpolicies", taintPolicyName); err != nil {
		return err
	}
	if c.taintBinding, err = get[admissionv1.ValidatingAdmissionPolicyBinding](ctx, a, admissionAPI, "v1/validatingadmissionpolicybindings", taintPolicyName); err != nil {
		return err
	}
	for _, name := range []string{"v1", "v1beta1"} {
		served, err := get[metav1.APIResourceList](ctx, a, admissionAPI, name)
		if err != nil {
			return err
		}
		if served == nil || !slices.ContainsFunc(served.APIResources, func(r metav1.APIResource) bool { return r.Kind == "MutatingAdmissionPolicy" }) {
			continue
		}
		c.policyAPI = name
		if c.policy, err = get[admissionv1.MutatingAdmissionPolicy](ctx, a, admissionAPI, name, "mutatingadmissionpolicies", policyName); err != nil {
			return err
		}
		c.policyBindings, err = list[admissionv1.MutatingAdmissionPolicyBinding](ctx, a, chartLabel, "", admissionAPI, name, "mutatingadmissionpolicybindings")
		return err
	}
	return nil
}

func (c *cluster) atLeast(minor uint) bool { return c.version.AtLeast(version.MajorMinor(1, minor)) }

// flags returns each value of one of the driver's flags, written as the chart
// writes them. A flag without a value gives "true".
func (c *cluster) flags(name string) (values []string) {
	if c.driver == nil {
		return nil
	}
	for _, arg := range c.driver.Spec.Template.Spec.Containers[0].Args {
		if arg = strings.TrimLeft(arg, "-"); arg == name {
			values = append(values, "true")
		} else if value, ok := strings.CutPrefix(arg, name+"="); ok {
			values = append(values, value)
		}
	}
	return values
}

// flag returns the last value of a flag, or nothing.
func (c *cluster) flag(name string) string {
	if values := c.flags(name); len(values) > 0 {
		return values[len(values)-1]
	}
	return ""
}

// denied returns the first of the actions that the driver's account may not do.
func (c *cluster) denied(actions []action) (Finding, bool) {
	for _, do := range actions {
		if !c.may[do] {
			return finding(Problem, "the driver's account lacks the right %q on %s", do.verb, do.resource).reinstall(), true
		}
	}
	return Finding{}, false
}

// lastWarning returns the newest warning of a reason about an object in the driver's namespace.
func (c *cluster) lastWarning(object metav1.Object, reason string) string {
	var last corev1.Event
	for _, event := range c.warnings {
		if event.InvolvedObject.UID == object.GetUID() && event.Reason == reason && !event.LastTimestamp.Before(&last.LastTimestamp) {
			last = event
		}
	}
	return last.Message
}
