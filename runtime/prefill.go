package runtime

import (
	"context"
	"slices"

	"github.com/anesplit/anesplit/internal/bundle"
)

// owningPrefill returns how many prefill chunks it takes to fill the caches. Only Model.Prefill
// needs the later ones, so they load on its first call.
func (e *engine) owningPrefill() int {
	last := 0
	for _, cache := range e.bundle.Caches {
		last = max(last, slices.Max(cache.Layers))
	}
	return 1 + slices.IndexFunc(e.bundle.Prefill, func(c bundle.Chunk) bool { return c.Holds(last) })
}

// keepPrefillKV asks the prefill chunks for every layer's keys and values.
func (e *engine) keepPrefillKV() error {
	if e.prefill == nil {
		return nil
	}
	for _, cache := range e.bundle.Caches {
		for _, layer := range cache.Layers {
			v := e.prefill.latest[bundle.KV(cache.Part, layer)]
			v.kept = true
			if err := e.prefill.allocate(v); err != nil {
				return err
			}
		}
	}
	return nil
}

// prefillable returns how many of a prompt's tokens should go through the prefill chunks. The
// last is left to a decode step, which gives the prediction, and one alone is not worth a batch.
func (e *engine) prefillable(tokens int) int {
	if e.prefill == nil || tokens < 3 {
		return 0
	}
	return min(tokens-1, e.prefill.rows)
}

// runPrefill puts ids into the empty caches in one batch. With predict, it goes on through the
// remaining prefill chunks to their own token and logits.
func (e *engine) runPrefill(ctx context.Context, ids []int, predict bool) (err error) {
	p, count := e.prefill, e.prefill.owning()
	var h head
	if predict {
		for _, chunk := range e.bundle.Prefill[len(p.stages):] {
			if err := p.add(ctx, chunk); err != nil {
				return err
			}
		}
		if h, err = p.head(); err != nil {
			return err
		}
		count = len(p.stages)
	}
	if err := e.feeder.feedPrefill(p, ids); err != nil {
		return err
	}
	if err := p.run(ctx, count, len(ids), predict); err != nil {
		return err
	}
	if err := e.freshen(); err != nil {
		return err
	}
	for _, cache := range e.bundle.Caches {
		if err := handOver(cache, e.decode.latest[cache.Value].buffer, p, len(ids)); err != nil {
			return e.spoiled(err)
		}
	}
	e.history = append(e.history, ids...)
	if !predict {
		return nil
	}
	return e.spoiled(e.read(h, e.bundle.Model.Vocab, len(ids)-1))
}
