// Package mil is Core ML's Model Intermediate Language as plain Go values: a
// [Builder] that infers each op's type as it is added, a checker ([Check]) and
// a text printer ([Program.WriteText]).
//
// Ops and parameters keep Apple's names. Package mlpackage moves programs to
// and from disk, and package interp evaluates them.
package mil

// The format that a [Builder] targets: iOS 18 and macOS 15.
const (
	SpecVersion = 9
	Opset       = "CoreML8"
)

// A Program is the content of one Core ML model.
type Program struct {
	SpecVersion int
	Functions   []*Function

	// DefaultFunction is set only in a multifunction model. Any other model
	// has one function, named "main".
	DefaultFunction string

	Metadata Metadata
}

// Metadata is what Xcode shows about a model. All of it is optional.
type Metadata struct {
	Description, Version, Author, License string
	User                                  map[string]string
}

// Main returns the function that Core ML runs by default, or nil.
func (p *Program) Main() *Function {
	name := p.DefaultFunction
	if name == "" {
		name = "main"
	}
	for _, f := range p.Functions {
		if f.Name == name {
			return f
		}
	}
	return nil
}

// A Function is a list of ops in which every value is defined before its use.
type Function struct {
	Name    string
	Opset   string
	Inputs  []*Value
	Ops     []*Op
	Outputs []*Value
}

// An Op is one operation.
type Op struct {
	Kind    string              // Apple's name for the operation, such as "conv"
	Name    string              // unique among the function's ops
	Args    map[string][]*Value // one value a parameter, except for variadic ones
	Outputs []*Value
	Const   *Tensor // the value of a "const" op

	// Attrs and Blocks occur only in programs from other tools: the attributes
	// besides the name and the value, and the bodies of control flow.
	Attrs  map[string]*Tensor
	Blocks []*Function
}

// A Value is a function's input, an op's output, or an inline constant.
type Value struct {
	Name   string // empty for an inline constant
	Type   Type
	Op     *Op     // the op that defines it, if any
	Inline *Tensor // the operands of constexpr ops are written in place
}

// Const returns the tensor behind an inline constant or a const op's output.
// It returns nil for any other value, and for a nil one.
func (v *Value) Const() *Tensor {
	switch {
	case v == nil:
		return nil
	case v.Op != nil:
		return v.Op.Const
	}
	return v.Inline
}

// IsConstant reports whether v is known before the model runs: it is inline,
// or comes from a const or constexpr op.
func (v *Value) IsConstant() bool {
	return v != nil && (v.Inline != nil || v.Op != nil && v.Op.IsConstant())
}
