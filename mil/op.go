package mil

import "strings"

// IsConstant reports whether op is a const or constexpr op, which Core ML
// evaluates when it loads the model.
func (op *Op) IsConstant() bool {
	return op.Kind == "const" || strings.HasPrefix(op.Kind, "constexpr_")
}

// IsKnown reports whether this package has a rule for op's kind. [Check]
// vouches for the arguments and result types of known ops only.
func (op *Op) IsKnown() bool { return op.Kind == "const" || opTable[op.Kind] != nil }

// Arg returns the first value bound to a parameter, or nil.
func (op *Op) Arg(param string) *Value {
	if values := op.Args[param]; len(values) > 0 {
		return values[0]
	}
	return nil
}

// constant returns the constant bound to a parameter, or else its default.
func (op *Op) constant(param string) *Tensor {
	if v := op.Arg(param); v != nil {
		if t := v.Const(); t != nil && t.Type.Elements() <= maxKnownElements {
			return t
		}
		return nil
	}
	if p := opTable[op.Kind].param(param); p != nil && p.fallback != nil {
		if t, err := p.literal(op, p.fallback(op)); err == nil {
			return t
		}
	}
	return nil
}

// Ints returns a constant parameter, or its default. It returns nil if there
// is neither, if the argument is computed while the model runs, or if it has
// the size of a weight. The other accessors then return their zero value.
func (op *Op) Ints(param string) []int { return op.constant(param).Ints() }

// Int returns a constant integer parameter; see [Op.Ints].
func (op *Op) Int(param string) int { return first(op.Ints(param)) }

// Float returns a constant numeric parameter; see [Op.Ints].
func (op *Op) Float(param string) float32 { return first(op.constant(param).Floats()) }

// Bool returns a constant bool parameter; see [Op.Ints].
func (op *Op) Bool(param string) bool { return op.Int(param) != 0 }

// Text returns a constant string parameter; see [Op.Ints].
func (op *Op) Text(param string) string {
	if t := op.constant(param); t != nil {
		return first(t.Strings)
	}
	return ""
}

func first[T any](values []T) (v T) {
	if len(values) > 0 {
		v = values[0]
	}
	return v
}

// argType returns the zero type for a missing argument.
func (op *Op) argType(param string) Type {
	if v := op.Arg(param); v != nil {
		return v.Type
	}
	return Type{}
}

func (op *Op) shape(param string) []int { return op.argType(param).Shape }
func (op *Op) dtype(param string) DType { return op.argType(param).DType }
