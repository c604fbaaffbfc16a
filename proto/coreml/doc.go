// Package coreml holds the protobuf messages of a Core ML model file, as far
// as ML programs need them. Most programs want package mlpackage instead.
//
// After a change to coreml.proto, run "go generate". It needs no protoc.
package coreml

//go:generate go run ./internal/generate
