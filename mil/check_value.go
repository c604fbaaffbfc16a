package mil

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

func checkType(t Type) error {
	switch {
	case t.DType == Opaque || !t.DType.named():
		return fmt.Errorf("the type %v is not supported", t.DType)
	case t.Rank() > maxRank+2:
		return fmt.Errorf("rank %d is above %d", t.Rank(), maxRank)
	case slices.ContainsFunc(t.Shape, func(size int) bool { return size < 1 }):
		return fmt.Errorf("%v must have a fixed, positive size on every axis", t)
	case t.Elements() < 0:
		return fmt.Errorf("%v is too large: the limit is %d elements", t, MaxElements)
	}
	return nil
}

func checkTensor(t *Tensor) error {
	if t == nil {
		return errors.New("the constant has no value")
	}
	if err := checkType(t.Type); err != nil {
		return err
	}
	switch dtype := t.Type.DType; {
	case t.Type.State:
		return errors.New("a constant cannot be a state")
	case t.Blob != nil && (dtype == Bool || dtype == String || t.Blob.Key == ""):
		return errors.New("a blob needs a key and a numeric type")
	case dtype == String && len(t.Strings) != t.Type.Elements():
		return fmt.Errorf("%v holds %d strings", t.Type, len(t.Strings))
	case !t.IsPromise() && int64(len(t.Data)) != t.Type.Bytes():
		return fmt.Errorf("%v holds %d bytes, want %d", t.Type, len(t.Data), t.Type.Bytes())
	}
	return nil
}

var reserved = strings.Fields(`any bool program func tensor list dict tuple true false string state
	bf16 fp16 fp32 fp64 int8 int16 int32 int64 uint8 uint16 uint32 uint64`)

func checkName(name string, taken bool) error {
	switch {
	case name == "":
		return errors.New("name is missing")
	case !isIdentifier(name):
		return fmt.Errorf("name %q is illegal: use letters, digits and _, and no digit first", name)
	case slices.Contains(reserved, name):
		return fmt.Errorf("name %q is reserved", name)
	case taken:
		return fmt.Errorf("name %q is used twice", name)
	}
	return nil
}

func isIdentifier(name string) bool {
	for i, c := range []byte(name) {
		letter := c == '_' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z'
		if !letter && (i == 0 || c != '@' && (c < '0' || c > '9')) {
			return false
		}
	}
	return name != ""
}
