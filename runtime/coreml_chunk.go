package runtime

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/anesplit/anesplit/internal/bridge"
)

// A coreMLChunk is an MLModel.
type coreMLChunk struct {
	backend               *CoreML
	path                  string // of the .mlmodelc
	model                 bridge.ID
	inputs, outputs       []Feature
	inputKeys, outputKeys []bridge.ID

	calls    []*coreMLCall
	spares   map[int]*coreMLBuffer // backings for unwanted outputs, by index
	proven   bool                  // a prediction has succeeded
	unbacked bool                  // this model refuses output backings
}

// A coreMLCall is the Objective-C form of one set of arguments to Predict. The caches alternate
// between two sets of buffers, so a few calls, built once, serve every token.
type coreMLCall struct {
	inputs, outputs   []Buffer
	provider, options bridge.ID
}

const maxCalls = 8

func (c *coreMLChunk) describe() error {
	inputs, outputs := c.backend.bridge.LoadFeatures(c.model)
	var inputErr, outputErr error
	c.inputs, c.inputKeys, inputErr = splitFeatures(inputs)
	c.outputs, c.outputKeys, outputErr = splitFeatures(outputs)
	c.spares = map[int]*coreMLBuffer{}
	return errors.Join(inputErr, outputErr)
}

// splitFeatures returns every key even with an error, so that all of them get released.
func splitFeatures(described []bridge.Feature) (features []Feature, keys []bridge.ID, err error) {
	for _, d := range described {
		f, fault := featureOf(d)
		features, keys, err = append(features, f), append(keys, d.Key), errors.Join(err, fault)
	}
	return features, keys, err
}

func (c *coreMLChunk) Inputs() []Feature  { return c.inputs }
func (c *coreMLChunk) Outputs() []Feature { return c.outputs }

func (c *coreMLChunk) Predict(ctx context.Context, inputs, outputs []Buffer, _ int) error {
	if c.model == 0 {
		return fs.ErrClosed
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	err := c.predict(inputs, outputs)
	if err != nil && !c.proven && !c.unbacked {
		// Core ML may reject a backing instead of ignoring it. The inputs are intact, so
		// find out, once, whether the model runs when it allocates its own outputs.
		c.forgetCalls()
		c.unbacked = true
		if c.predict(inputs, outputs) == nil {
			err = nil
		} else {
			c.forgetCalls()
			c.unbacked = false
		}
	}
	if err != nil {
		return explain(err)
	}
	c.proven = true
	return nil
}

func (c *coreMLChunk) predict(inputs, outputs []Buffer) error {
	b := c.backend.bridge
	call, err := c.callFor(inputs, outputs)
	if err != nil {
		return err
	}
	defer b.Pool().Drain()
	result, err := b.Predict(c.model, call.provider, call.options)
	if err != nil {
		return err
	}
	for i, output := range outputs {
		buffer, wanted := output.(*coreMLBuffer)
		if !wanted {
			continue
		}
		switch array := b.Output(result, c.outputKeys[i]); array {
		case buffer.array: // Core ML used the backing
		case 0:
			return fmt.Errorf("the prediction has no output %q", c.outputs[i].Name)
		default:
			if err := buffer.copyFrom(array); err != nil {
				return fmt.Errorf("output %q: %w", c.outputs[i].Name, err)
			}
		}
	}
	return nil
}

func (c *coreMLChunk) callFor(inputs, outputs []Buffer) (*coreMLCall, error) {
	for _, call := range c.calls {
		if slices.Equal(call.inputs, inputs) && slices.Equal(call.outputs, outputs) {
			return call, nil
		}
	}
	if len(c.calls) == maxCalls {
		c.forgetCalls()
	}
	inputArrays, err := arraysOf(inputs, c.inputs)
	if err != nil {
		return nil, err
	}
	keys, backings, err := c.backings(outputs)
	if err != nil {
		return nil, err
	}
	b := c.backend.bridge
	provider, err := b.NewProvider(c.inputKeys, inputArrays)
	if err != nil {
		return nil, err
	}
	call := &coreMLCall{slices.Clone(inputs), slices.Clone(outputs), provider, b.NewOptions(keys, backings)}
	c.calls = append(c.calls, call)
	return call, nil
}

// backings gives every output an array, since Core ML would allocate an unwanted one each time.
func (c *coreMLChunk) backings(outputs []Buffer) (keys, arrays []bridge.ID, err error) {
	outputs = slices.Clone(outputs)
	for i, f := range c.outputs {
		if i >= len(outputs) || outputs[i] != nil {
			continue
		}
		if c.spares[i] == nil {
			spare, err := c.backend.newBuffer(f)
			if err != nil {
				return nil, nil, err
			}
			c.spares[i] = spare
		}
		outputs[i] = c.spares[i]
	}
	if arrays, err = arraysOf(outputs, c.outputs); err != nil || c.unbacked {
		return nil, nil, err
	}
	return c.outputKeys, arrays, nil
}

func arraysOf(buffers []Buffer, features []Feature) ([]bridge.ID, error) {
	if len(buffers) != len(features) {
		return nil, fmt.Errorf("got %d buffers for %d features", len(buffers), len(features))
	}
	arrays := make([]bridge.ID, len(buffers))
	for i, f := range features {
		b, ok := buffers[i].(*coreMLBuffer)
		if !ok || b.array == 0 || !b.feature.sameTensor(f) {
			return nil, fmt.Errorf("%s needs an open Core ML buffer of that type and shape", f)
		}
		arrays[i] = b.array
	}
	return arrays, nil
}

func (c *coreMLChunk) forgetCalls() {
	for _, call := range c.calls {
		c.backend.bridge.Release(call.provider, call.options)
	}
	c.calls = nil
}

func (c *coreMLChunk) Close() error {
	c.forgetCalls()
	var err error
	for _, spare := range c.spares {
		err = errors.Join(err, spare.Close())
	}
	c.backend.bridge.Release(slices.Concat(c.inputKeys, c.outputKeys, []bridge.ID{c.model})...)
	c.spares, c.inputKeys, c.outputKeys, c.model = nil, nil, nil, 0
	return err
}
