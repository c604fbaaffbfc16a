package hub

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/anesplit/anesplit/progress"
)

// Options adjusts [Client.Download]. The zero value is fine.
type Options struct {
	// Check, if set, is called as by [Client.Peek] before any weights are
	// downloaded. Its error ends the download, and leaves the cache untouched.
	Check func(dir string) error
	// Progress receives the stage "downloading", in bytes.
	Progress progress.Func
}

// Download brings a model into the cache and returns its snapshot's folder.
// It fetches only what the cache lacks. If it is interrupted, the next call resumes.
func (c *Client) Download(ctx context.Context, id ID, opts Options) (dir string, err error) {
	r, err := c.open(ctx, id)
	if err != nil {
		return "", err
	}
	if opts.Check != nil && len(r.missing(r.weights)) > 0 {
		if err := r.peek(ctx, opts.Check); err != nil {
			return "", err
		}
	}
	if err := r.download(ctx, opts.Progress); err != nil {
		return "", fmt.Errorf("%s: %w", id, err)
	}
	return r.cache.snapshot(r.commit, ""), nil
}

func (r *repo) download(ctx context.Context, report progress.Func) error {
	text, weights := r.missing(r.small, r.tokenizer), r.missing(r.weights)
	if len(text)+len(weights) == 0 {
		_ = r.cache.setRef(r.id.revision(), r.commit) // a read-only cache still serves
		return nil
	}
	m := &meter{report: report, done: map[*file]int64{}, event: progress.Event{Stage: "downloading", Bytes: true}}
	for _, f := range append(text, weights...) {
		m.done[f] = r.cache.bytesHeld(f)
		m.event.Done += m.done[f]
		m.event.Total += f.size
	}
	if err := r.cache.prepare(m.event.Total - m.event.Done); err != nil {
		return err
	}
	store := func(ctx context.Context, f *file) error { return r.store(ctx, f, m) }
	// The weights come last, so that a snapshot that has them is whole. The ref
	// comes after them, so that it names the old snapshot until then.
	if err := each(ctx, text, store); err != nil {
		return err
	}
	if err := each(ctx, weights, store); err != nil {
		return err
	}
	return r.cache.setRef(r.id.revision(), r.commit)
}

// store puts f in the snapshot, unless another process does so first.
func (r *repo) store(ctx context.Context, f *file, m *meter) error {
	lock, err := r.cache.lock(ctx, f, func() { m.set(f, r.cache.bytesHeld(f)) })
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	if !hasSize(r.cache.snapshot(r.commit, f.name), f.size) {
		if !hasSize(r.cache.blob(f), f.size) {
			if err := twiceIfCorrupt(func() error { return r.fetchBlob(ctx, f, m) }); err != nil {
				return err
			}
		}
		if err := r.cache.link(r.commit, f); err != nil {
			return err
		}
	}
	m.set(f, f.size)
	return nil
}

// fetchBlob completes f's partial file, and gives it the blob's name once its hash is right.
func (r *repo) fetchBlob(ctx context.Context, f *file, m *meter) error {
	path := r.cache.partial(f)
	partial, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	err = errors.Join(r.complete(ctx, partial, f, m), partial.Close())
	switch {
	case errors.Is(err, errCorrupt):
		return errors.Join(err, os.Remove(path))
	case err != nil:
		return err
	}
	return os.Rename(path, r.cache.blob(f))
}

func (r *repo) complete(ctx context.Context, partial *os.File, f *file, m *meter) error {
	h := f.newHash()
	var held int64
	count := writerFunc(func(p []byte) (int, error) {
		held += int64(len(p))
		m.set(f, held)
		return len(p), ctx.Err()
	})
	if _, err := io.Copy(io.MultiWriter(h, count), io.LimitReader(partial, f.size)); err != nil {
		return err
	}
	var err error
	if w := io.MultiWriter(partial, h, count); f.data != nil {
		_, err = w.Write(f.data[held:])
	} else {
		err = r.copyRange(ctx, w, f, held, f.size)
	}
	if err != nil {
		return err
	}
	return errors.Join(f.verify(h), partial.Truncate(f.size), partial.Sync())
}

type writerFunc func([]byte) (int, error)

func (w writerFunc) Write(p []byte) (int, error) { return w(p) }

// meter adds up the progress of several files. It never goes back.
type meter struct {
	mu     sync.Mutex
	report progress.Func
	done   map[*file]int64
	event  progress.Event
}

func (m *meter) set(f *file, done int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if done > m.done[f] {
		m.event.Done += done - m.done[f]
		m.done[f] = done
		m.report.Report(m.event)
	}
}
