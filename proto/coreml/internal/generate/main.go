// Command generate writes coreml.pb.go from coreml.proto, in the current
// directory, with protocompile in the place of protoc.
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path"

	"github.com/bufbuild/protocompile"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/pluginpb"
)

// importPath is the schema's name in protobuf's process-wide registry, where a
// bare "coreml.proto" could collide with another module's.
const importPath = "anesplit/coreml.proto"

func main() {
	code, err := generate(context.Background())
	if err == nil {
		err = os.WriteFile("coreml.pb.go", code, 0o644)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func generate(ctx context.Context) ([]byte, error) {
	compiler := protocompile.Compiler{
		SourceInfoMode: protocompile.SourceInfoStandard, // keeps the comments
		Resolver: &protocompile.SourceResolver{
			Accessor: func(name string) (io.ReadCloser, error) { return os.Open(path.Base(name)) },
		},
	}
	files, err := compiler.Compile(ctx, importPath)
	if err != nil {
		return nil, err
	}
	response, err := runPlugin(ctx, &pluginpb.CodeGeneratorRequest{
		FileToGenerate: []string{importPath},
		ProtoFile:      []*descriptorpb.FileDescriptorProto{protodesc.ToFileDescriptorProto(files[0])},
	})
	if err != nil {
		return nil, fmt.Errorf("protoc-gen-go: %w", err)
	}
	return []byte(response.GetFile()[0].GetContent()), nil
}

func runPlugin(ctx context.Context, request *pluginpb.CodeGeneratorRequest) (*pluginpb.CodeGeneratorResponse, error) {
	input, err := proto.Marshal(request)
	if err != nil {
		return nil, err
	}
	plugin := exec.CommandContext(ctx, "go", "run", "google.golang.org/protobuf/cmd/protoc-gen-go")
	plugin.Stdin, plugin.Stderr = bytes.NewReader(input), os.Stderr
	output, err := plugin.Output()
	if err != nil {
		return nil, err
	}
	var response pluginpb.CodeGeneratorResponse
	if err := proto.Unmarshal(output, &response); err != nil {
		return nil, err
	}
	if response.Error != nil {
		return nil, errors.New(response.GetError())
	}
	return &response, nil
}
