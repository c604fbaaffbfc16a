package bridge

import (
	"context"
	"errors"
)

// An Operation is one step of an MLComputePlan.
type Operation struct {
	Name   string // of its first output
	Kind   string // such as "ios18.conv"
	Device string // NeuralEngineDevice, GPUDevice, CPUDevice, or empty for any other
}

// Plan returns the device that Core ML prefers for each operation in the main function of an
// .mlmodelc. Operations that run nowhere, such as constants, are left out.
func (b *Bridge) Plan(ctx context.Context, path string, units Units) ([]Operation, error) {
	type answer struct {
		operations []Operation
		err        error
	}
	done := make(chan answer, 1) // the handler must not block when nobody waits any more
	block := b.sys.NewBlock(func(plan, failure uintptr) {
		// This runs on a thread of Core ML's, and the arguments live only until it returns.
		var a answer
		pool := b.Pool()
		if plan == 0 {
			a.err = b.goError(ID(failure), PlanLoad)
		} else {
			a.operations, a.err = b.operations(ID(plan))
		}
		pool.Drain() // first, so that nothing is left to do once Plan returns
		done <- a
	})
	defer b.sys.ReleaseBlock(block) // Core ML keeps its own reference until it has called it
	if err := b.startPlan(path, units, block); err != nil {
		return nil, err
	}
	select {
	case a := <-done:
		return a.operations, a.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (b *Bridge) startPlan(path string, units Units, block ID) error {
	defer b.Pool().Drain()
	url, err := b.url(path)
	if err != nil {
		return err
	}
	configuration := b.newConfiguration(units)
	defer b.Release(configuration)
	b.send(b.class(PlanLoad), PlanLoad, uintptr(url), uintptr(configuration), uintptr(block))
	return nil
}

func (b *Bridge) operations(plan ID) ([]Operation, error) {
	functions := b.send(b.send(b.send(plan, PlanStructure), StructureProgram), ProgramFunctions)
	main := b.send(functions, DictionaryObject, uintptr(b.sys.String("main")))
	if main == 0 {
		return nil, errors.New("the model is not an ML Program with a function named main")
	}
	var operations []Operation
	for _, op := range b.objects(b.send(b.send(main, FunctionBlock), BlockOperations)) {
		usage := b.send(plan, PlanUsage, uintptr(op))
		if usage == 0 {
			continue
		}
		operation := Operation{
			Kind:   b.goString(b.send(op, OperationName)),
			Device: b.deviceClass(b.send(usage, UsagePreferred)),
		}
		if outputs := b.objects(b.send(op, OperationOutputs)); len(outputs) > 0 {
			operation.Name = b.goString(b.send(outputs[0], NamedValueName))
		}
		operations = append(operations, operation)
	}
	return operations, nil
}

func (b *Bridge) deviceClass(device ID) string {
	for _, class := range []string{NeuralEngineDevice, GPUDevice, CPUDevice} {
		if b.isKind(device, class) {
			return class
		}
	}
	return ""
}
