package verify

import (
	"context"
	"fmt"
	"slices"

	"github.com/anesplit/anesplit/runtime"
	"github.com/anesplit/anesplit/runtime/cpu"
)

// A subject is the bundle, loaded from disk on some backend.
type subject struct {
	model *runtime.Model
	watch *watcher // sees nothing unless the backend is the interpreter
	prediction
	fault error // why it stopped predicting
}

// load takes a nil backend for the interpreter.
func (v *verifier) load(ctx context.Context, backend runtime.Backend, noPrefill bool) (*subject, error) {
	s := &subject{watch: newWatcher(v.bundle)}
	if backend == nil {
		backend = cpu.New(cpu.Options{Threads: v.Jobs, Observer: s.watch.observer()})
	}
	var err error
	s.model, err = runtime.Open(ctx, v.bundle.Dir, runtime.Options{Backend: backend, NoPrefill: noPrefill, Progress: v.Progress})
	return s, err
}

// step decodes the token at a position, and reports whether that gave a prediction.
func (s *subject) step(ctx context.Context, ids []int, position int) bool {
	s.watch.position, s.watch.tokens = position, 1
	return s.fault == nil && s.feed(ctx, ids[position:position+1])
}

func (s *subject) feed(ctx context.Context, ids []int) bool {
	var logits []float32
	if s.fault = s.model.Feed(ctx, ids); s.fault == nil && s.model.Info().HasLogits {
		logits, s.fault = s.model.Logits()
	}
	return s.fault == nil && s.take(s.model.NextToken(), logits)
}

// take notes the bundle's own token, which is all that Swift reads, with its logits.
func (s *subject) take(token int, logits []float32) bool {
	if logits != nil {
		if s.set(logits); s.shifted[token] != 0 {
			s.fault = fmt.Errorf("token_id is %d at position %d, but token %d has a larger logit", token, s.watch.position+s.watch.tokens-1, s.top)
		}
	}
	s.top = token
	return s.fault == nil
}

func (p *prediction) clone() *prediction {
	return &prediction{p.top, slices.Clone(p.shifted), slices.Clone(p.weights), p.total}
}
