package doctor

import (
	"context"
	"encoding/json"
	"fmt"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
)

const pageSize = "500"

// api is client-go's REST client, speaking JSON. The clientset would double the
// program's size, and slow the start of every command.
type api struct{ *rest.RESTClient }

func newAPI(config *rest.Config) (api, error) {
	config = dynamic.ConfigFor(config)
	config.QPS = -1
	client, err := rest.UnversionedRESTClientFor(config)
	return api{client}, err
}

func decode[T any](ctx context.Context, request *rest.Request) (*T, error) {
	result := request.Do(ctx)
	if err := result.Error(); err != nil {
		return nil, fmt.Errorf("reading %s: %w", request.URL().Path, err)
	}
	body, _ := result.Raw()
	object := new(T)
	return object, json.Unmarshal(body, object)
}

// get returns nil for an object, or an API, that the cluster does not have.
func get[T any](ctx context.Context, a api, path ...string) (*T, error) {
	object, err := decode[T](ctx, a.Get().AbsPath(path...))
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return object, err
}

// list returns every page of a collection. The selectors may be empty.
func list[T any](ctx context.Context, a api, labels, fields string, path ...string) (items []T, err error) {
	for next := ""; ; {
		page, err := decode[struct {
			Metadata metav1.ListMeta `json:"metadata"`
			Items    []T             `json:"items"`
		}](ctx, a.Get().AbsPath(path...).
			Param("labelSelector", labels).Param("fieldSelector", fields).Param("limit", pageSize).Param("continue", next))
		if err != nil {
			return nil, err
		}
		items = append(items, page.Items...)
		if next = page.Metadata.Continue; next == "" {
			return items, nil
		}
	}
}

// allowed asks whether a ServiceAccount may do something. The server stores no such question.
func (a api) allowed(ctx context.Context, namespace, account string, action authorizationv1.ResourceAttributes) (bool, error) {
	body, err := json.Marshal(authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User:               "system:serviceaccount:" + namespace + ":" + account,
		Groups:             []string{"system:authenticated", "system:serviceaccounts", "system:serviceaccounts:" + namespace},
		ResourceAttributes: &action,
	}})
	if err != nil {
		return false, err
	}
	review, err := decode[authorizationv1.SubjectAccessReview](ctx, a.Post().AbsPath("/apis/authorization.k8s.io/v1/subjectaccessreviews").Body(body))
	return err == nil && review.Status.Allowed, err
}
