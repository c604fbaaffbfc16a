package verify

import (
	"context"
	"fmt"
	"slices"
)

// handOverSteps are decoded after each prefill, to read the caches that it left.
const handOverSteps = 8

// A prefillTrial holds what decoding alone predicted around the ends of two
// prompts: one that fills the batch if the text allows, and one that leaves padding.
type prefillTrial struct {
	full, padded int
	decoded      map[int]*prediction // by position
}

func (v *verifier) newPrefillTrial(tokens int) *prefillTrial {
	t := &prefillTrial{decoded: map[int]*prediction{}}
	if len(v.bundle.Prefill) > 0 {
		t.full = min(v.bundle.Options.Prefill, max(tokens-handOverSteps, tokens/2))
		t.padded = (t.full + 2) / 3
	}
	return t
}

// note keeps the prediction of a decode step, if a prompt ends shortly before it.
func (t *prefillTrial) note(position int, p *prediction) {
	for _, n := range []int{t.full, t.padded} {
		if n > 0 && n-1 <= position && position < n+handOverSteps {
			t.decoded[position] = p.clone()
		}
	}
}

// checkPrefill runs every prefill chunk, as Swift does, and decodes on from their caches.
func (v *verifier) checkPrefill(ctx context.Context, s *subject, t *prefillTrial, ids []int, reference *trace) {
	if t.full == 0 || s.fault != nil {
		return
	}
	var all tally
	var faults []string
	for _, n := range slices.Compact([]int{t.full, t.padded}) {
		var own, after tally
		batch, steps := newDrift(reference, &v.bundle.Model), newDrift(reference, &v.bundle.Model)
		s.watch.position, s.watch.tokens, s.watch.drift = 0, n, batch
		token, logits, err := s.model.Prefill(ctx, ids[:n])
		if s.fault, s.watch.drift = err, steps; err == nil && s.take(token, logits) {
			own.add(t.decoded[n-1], &s.prediction, tokenAfter(ids, n-1))
			all.add(t.decoded[n-1], &s.prediction, tokenAfter(ids, n-1))
		}
		for position := n; t.decoded[position] != nil && position < n+handOverSteps && s.step(ctx, ids, position); position++ {
			after.add(t.decoded[position], &s.prediction, tokenAfter(ids, position))
			all.add(t.decoded[position], &s.prediction, tokenAfter(ids, position))
		}
		if fault := v.prefillFault(s.fault, &own, &after); fault != "" {
			faults = append(faults, fmt.Sprintf("after a prompt of %d tokens, %s", n, fault))
			if faults = append(faults, v.locate(batch)...); len(faults) == 1 {
				faults = append(faults, v.locate(steps)...)
			}
			break
		}
		if faults = v.locateWindowFault(batch); faults != nil {
			break
		}
	}
	s.watch.drift = nil
	c := all.comparison(v.MaxConversionKL)
	v.result.Prefill = c
	if len(faults) > 0 {
		v.record("prefill", Fail, "prefill does not agree with decoding", faults...)
		return
	}
	v.record("prefill", Pass, fmt.Sprintf("KL %.2g from decoding, for prompts of %d and %d tokens and the steps after them", c.KL, t.full, t.padded))
}

// prefillFault allows the one prediction of the prefill chunks more than the
// limit, which is for a mean: single positions scatter widely around it.
func (v *verifier) prefillFault(err error, own, after *tally) string {
	const scatter = 4
	if err != nil {
		return err.Error()
	}
	if c := own.comparison(scatter * v.MaxConversionKL); !c.withinLimit() {
		return fmt.Sprintf("the prefill chunks' prediction has KL %.3g, above %g", c.KL, c.Limit)
	}
	if c := after.comparison(v.MaxConversionKL); !c.withinLimit() {
		return fmt.Sprintf("the steps that read the caches from prefill have KL %.3g, above %g", c.KL, c.Limit)
	}
	return ""
}
