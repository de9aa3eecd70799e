//go:build linux

// Package volume runs a volume's life: publish, update, recovery and unpublish.
//
// Each target path has one lock, held for the whole of any of those. Volumes of
// one namespace take turns to work, and those of another never wait for them.
package volume

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/keymount/keymount/pkg/content/access"
	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/pkg/node/budget"
	"github.com/keymount/keymount/pkg/node/container"
	"github.com/keymount/keymount/pkg/node/kube"
	"github.com/keymount/keymount/pkg/node/metrics"
	"github.com/keymount/keymount/pkg/node/record"
	"github.com/keymount/keymount/pkg/node/reload"
	"github.com/keymount/keymount/pkg/node/shared"
	"github.com/keymount/keymount/pkg/node/source"
	"github.com/keymount/keymount/pkg/node/tmpfs"
)

// Config is what a Manager works with.
type Config struct {
	Node   string
	Access access.Rules

	Mounter    *tmpfs.Mounter
	Records    *record.Store
	Objects    *source.Cache
	Pods       *source.Pods
	Containers *container.Finder
	Events     *kube.Events
	Reloads    *reload.Queue
	Budget     *budget.Budget
	Metrics    *metrics.Metrics
}

// Manager owns the node's volumes.
type Manager struct {
	Config

	// targets holds each target's lock, which can be waited for with a context.
	targets   shared.Map[string, shared.Semaphore]
	tenants   shared.Map[string, tenant]
	recipes   shared.Map[recipeKey, recipe]
	renderers shared.Map[rendererKey, renderer]

	mu      sync.Mutex
	volumes map[string]*volume
	// publishing are the volumes whose first publish is under way.
	publishing map[string]*volume
	// untracked are mounted targets that no intact record describes.
	untracked map[string]bool
}

// NewManager returns a Manager without volumes. Call Recover before serving.
func NewManager(config Config) *Manager {
	return &Manager{Config: config, volumes: map[string]*volume{}, publishing: map[string]*volume{}, untracked: map[string]bool{}}
}

func (m *Manager) lock(ctx context.Context, target string) (unlock func(), err error) {
	unlock, _ = m.lockBy(target, func(lock shared.Semaphore) bool {
		err = lock.Enter(ctx)
		return err == nil
	})
	return unlock, err
}

func (m *Manager) tryLock(target string) (unlock func(), free bool) {
	return m.lockBy(target, shared.Semaphore.TryEnter)
}

func (m *Manager) lockBy(target string, enter func(shared.Semaphore) bool) (unlock func(), entered bool) {
	lock, drop := m.targets.Get(target, func() *shared.Semaphore { return new(make(shared.Semaphore, 1)) })
	if !enter(*lock) {
		drop()
		return nil, false
	}
	return func() {
		lock.Leave()
		drop()
	}, true
}

func (m *Manager) volumeAt(target string) *volume {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.volumes[target]
}

func (m *Manager) allVolumes() []*volume {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Values(m.volumes))
}

func (m *Manager) track(v *volume) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.volumes[v.target] = v
	delete(m.publishing, v.target)
	delete(m.untracked, v.target)
}

// forget stops following the volume at a target, if there is one.
func (m *Manager) forget(target string) {
	m.mu.Lock()
	v := m.volumes[target]
	delete(m.volumes, target)
	delete(m.untracked, target)
	m.mu.Unlock()
	if v != nil {
		v.close()
	}
}

// Usage returns how full a published volume is.
func (m *Manager) Usage(id, target string) (usage tmpfs.Usage, err error) {
	if v := m.volumeAt(target); v != nil && v.id == id {
		err = v.files.mount.With(func(root int) (err error) {
			usage, err = tmpfs.UsageOf(root)
			return err
		})
		if !errors.Is(err, tmpfs.ErrNotMounted) {
			return usage, err
		}
	}
	return usage, fault.Errorf(fault.UnknownVolume, "volume %q is not published at %s", id, target)
}

// Stop waits for writes under way and starts no more. Mounts and records stay
// for the next driver.
func (m *Manager) Stop(ctx context.Context) {
	for _, v := range m.allVolumes() {
		if unlock, err := m.lock(ctx, v.target); err == nil {
			if !v.closed {
				v.saveNote(true)
			}
			m.forget(v.target)
			unlock()
		}
	}
}
