package verify

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// runBesideInterpreter holds the backend against the interpreter, which needs only the bundle.
func (v *verifier) runBesideInterpreter(ctx context.Context, ids []int) (err error) {
	device, err := v.load(ctx, v.Backend, false)
	if err != nil {
		return v.cannotLoad(ctx, "device", err)
	}
	defer func() { err = errors.Join(err, device.model.Close()) }()
	v.result.Backend = device.model.Info().Backend
	interpreter, err := v.load(ctx, nil, true)
	if err != nil {
		v.record("device", Fail, "the interpreter cannot run the bundle, so there is nothing to compare with", err.Error())
		return v.checkPlacement(ctx, device)
	}
	defer func() { err = errors.Join(err, interpreter.model.Close()) }()

	var t tally
	trial, advance := v.newPrefillTrial(len(ids)), v.stage("running the bundle", int64(len(ids)), false)
	for position := 0; position < len(ids) && interpreter.step(ctx, ids, position) && device.step(ctx, ids, position); position++ {
		t.add(&interpreter.prediction, &device.prediction, tokenAfter(ids, position))
		trial.note(position, &device.prediction)
		advance(1)
	}
	v.result.Device = t.comparison(v.MaxConversionKL)
	v.judgeDevice(interpreter.fault, device.fault)
	if interpreter.fault == nil {
		v.checkPrefill(ctx, device, trial, ids, nil)
	}
	v.listLayers()
	v.judgeHeadroom(interpreter.watch)
	return v.checkPlacement(ctx, device)
}

func (v *verifier) judgeDevice(interpreterFault, deviceFault error) {
	switch c, name := v.result.Device, v.result.Backend; {
	case interpreterFault != nil:
		v.record("device", Fail, "the run failed on the interpreter", interpreterFault.Error())
	case deviceFault != nil:
		v.record("device", Fail, "the run failed on "+name, deviceFault.Error())
	case !c.KL.IsFinite():
		v.record("device", Warn, fmt.Sprintf("top-1 %.1f%% on %s against the interpreter; the bundle outputs no logits, so there is no KL to judge", 100*c.Top1, name))
	default:
		status := Pass
		if !c.withinLimit() {
			status = Fail
		}
		v.record("device", status, fmt.Sprintf("KL %.2g (limit %g), top-1 %.1f%%, on %s against the interpreter", c.KL, c.Limit, 100*c.Top1, name))
	}
}

// minNeuralEngineShare leaves room for the last chunk's argmax tail, which runs on the CPU.
const minNeuralEngineShare = 0.95

// checkPlacement only warns: a Mac without a Neural Engine still proves the numbers.
func (v *verifier) checkPlacement(ctx context.Context, s *subject) error {
	if v.Backend == nil || ctx.Err() != nil {
		return ctx.Err()
	}
	placements, err := s.model.Placement(ctx)
	if err != nil {
		v.record("placement", map[bool]Status{true: Skip, false: Warn}[errors.Is(err, errors.ErrUnsupported)], err.Error())
		return ctx.Err()
	}
	status, ops, placed := Pass, 0, 0
	var details []string
	for _, p := range placements {
		result, kinds := &Placement{Ops: p.Ops, NeuralEngine: p.NeuralEngine}, map[string]int{}
		for _, op := range p.Elsewhere {
			result.Elsewhere = append(result.Elsewhere, PlacedOp(op))
			kinds[op.Kind+" on the "+op.Device]++
			if op.Kind == "conv" {
				status = Warn
			}
		}
		v.result.Chunks[slices.IndexFunc(v.result.Chunks, func(c Chunk) bool { return c.Name == p.Chunk })].Placement = result
		if ops, placed = ops+p.Ops, placed+p.NeuralEngine; float64(p.NeuralEngine) < minNeuralEngineShare*float64(p.Ops) {
			status = Warn
		}
		var parts []string
		for _, kind := range slices.Sorted(maps.Keys(kinds)) {
			parts = append(parts, fmt.Sprintf("%d %s", kinds[kind], kind))
		}
		if len(parts) > 0 {
			details = append(details, p.Chunk+": "+strings.Join(parts, ", "))
		}
	}
	v.record("placement", status, fmt.Sprintf("Core ML plans %d of %d ops for the Neural Engine", placed, ops), details...)
	return nil
}
