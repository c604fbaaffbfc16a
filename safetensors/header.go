package safetensors

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/anesplit/anesplit/internal/badinput"
	"github.com/anesplit/anesplit/internal/textfile"
)

// The header is scanned here, not by nlpodyssey/safetensors, whose reader needs
// the whole file in memory, keeps the last of two equal names without a word,
// rejects a file for one FP8 tensor and cannot say how much of a file is
// missing. The tests hold the two readers to the same answers.

const (
	lengthBytes    = 8        // the little-endian length that precedes the header
	maxHeaderBytes = 16 << 20 // Gemma 4 E2B's has 264 kB
	maxRank        = 16
	maxElements    = 1 << 48
)

// readHeader lists the tensors of a file of the given size, by offset.
func readHeader(r io.ReaderAt, path string, size int64) ([]*Tensor, error) {
	start := make([]byte, min(size, 64))
	if _, err := r.ReadAt(start, 0); err != nil && size > 0 {
		return nil, fmt.Errorf("reading %s: %w", path, err)
	}
	length, err := headerLength(path, start, size)
	if err != nil {
		return nil, err
	}
	header := make([]byte, length)
	if _, err := r.ReadAt(header, lengthBytes); err != nil {
		return nil, fmt.Errorf("reading %s: %w", path, err)
	}
	tensors, err := parseHeader(header)
	if err != nil {
		return nil, badinput.Errorf("%s has a damaged header (%w); download or save it again", path, err)
	}
	want := lengthBytes + length
	for _, t := range tensors {
		t.Path, t.offset = path, t.offset+lengthBytes+length
		want = t.offset + t.size
	}
	switch {
	case size < want:
		return nil, badinput.Errorf("%s is truncated: expected %d bytes, found %d; download it again", path, want, size)
	case size > want:
		return nil, badinput.Errorf("%s is longer than its header says: expected %d bytes, found %d; download it again", path, want, size)
	}
	return tensors, nil
}

func headerLength(path string, start []byte, size int64) (int64, error) {
	if err := textfile.CheckNotPointer(path, start); err != nil {
		return 0, err
	}
	if size <= lengthBytes {
		return 0, badinput.Errorf("%s is truncated: it has only %d bytes; download it again", path, size)
	}
	length := binary.LittleEndian.Uint64(start)
	opensObject := bytes.HasPrefix(bytes.TrimSpace(start[lengthBytes:]), []byte("{"))
	switch {
	case !opensObject || length >= 1<<32:
		return 0, notSafetensors(path, start)
	case length > maxHeaderBytes:
		return 0, badinput.Errorf("%s has a header of %d bytes, and the limit is %d; the file is probably damaged, so download it again", path, length, maxHeaderBytes)
	case int64(length) > size-lengthBytes:
		return 0, badinput.Errorf("%s is truncated inside its header: expected more than %d bytes, found %d; download it again", path, lengthBytes+length, size)
	}
	return int64(length), nil
}

// notSafetensors says what a file is instead, going by its first bytes.
func notSafetensors(path string, start []byte) error {
	switch {
	case bytes.HasPrefix(start, []byte("GGUF")):
		return ggufError(path)
	case bytes.HasPrefix(start, []byte("PK\x03\x04")), bytes.HasPrefix(start, []byte("\x80\x02")):
		return pickleError(path)
	case bytes.HasPrefix(bytes.TrimSpace(start), []byte("<")):
		return badinput.Errorf("%s is a web page, not a safetensors file; the download failed, perhaps for want of a token, so download it again", path)
	}
	return badinput.Errorf("%s is not a safetensors file (it begins %.16q); give the checkpoint's folder or its .safetensors file, or download it again", path, start)
}

func ggufError(path string) error {
	return badinput.Errorf("%s is a GGUF file; use the safetensors checkpoint that it was made from", path)
}

func pickleError(path string) error {
	return badinput.Errorf("%s is a PyTorch pickle, and only safetensors files are read; load the model in transformers and save it again with save_pretrained", path)
}

// parseHeader returns tensors that tile the data without gap or overlap.
func parseHeader(header []byte) ([]*Tensor, error) {
	dec := json.NewDecoder(bytes.NewReader(header))
	if open, err := dec.Token(); err != nil || open != json.Delim('{') {
		return nil, errors.New("it is not a JSON object")
	}
	var tensors []*Tensor
	seen := map[string]bool{}
	for dec.More() {
		key, err := dec.Token()
		if err != nil {
			return nil, err
		}
		name, _ := key.(string)
		if name == "__metadata__" {
			if err := dec.Decode(new(json.RawMessage)); err != nil {
				return nil, err
			}
			continue
		}
		if seen[name] {
			return nil, fmt.Errorf("tensor %.200s is duplicated", name)
		}
		seen[name] = true
		t, err := parseTensor(dec)
		if err != nil {
			return nil, fmt.Errorf("tensor %.200s: %w", name, err)
		}
		t.Name = name
		tensors = append(tensors, t)
	}
	if _, err := dec.Token(); err != nil {
		return nil, err
	}
	if _, err := dec.Token(); !errors.Is(err, io.EOF) {
		return nil, errors.New("text follows its JSON object")
	}
	return tensors, sortAndCheckTiling(tensors)
}

func parseTensor(dec *json.Decoder) (*Tensor, error) {
	var entry struct {
		DType   DType   `json:"dtype"`
		Shape   []int   `json:"shape"`
		Offsets []int64 `json:"data_offsets"`
	}
	if err := dec.Decode(&entry); err != nil {
		return nil, err
	}
	if entry.DType == "" || entry.Shape == nil || len(entry.Offsets) != 2 {
		return nil, errors.New("it needs a dtype, a shape and two data_offsets")
	}
	if len(entry.Shape) > maxRank {
		return nil, fmt.Errorf("it has %d axes, and the limit is %d", len(entry.Shape), maxRank)
	}
	elements, bound := int64(1), 1
	for _, n := range entry.Shape {
		if n < 0 || n > maxElements/bound {
			return nil, fmt.Errorf("shape %v is impossible", entry.Shape)
		}
		elements, bound = elements*int64(n), bound*max(n, 1)
	}
	begin, end := entry.Offsets[0], entry.Offsets[1]
	if begin < 0 || end < begin || end > maxElements {
		return nil, fmt.Errorf("data_offsets %v are impossible", entry.Offsets)
	}
	if size := int64(entry.DType.Size()); size != 0 && end-begin != elements*size {
		return nil, fmt.Errorf("%.20s %v takes %d bytes, but its data_offsets span %d", entry.DType, entry.Shape, elements*size, end-begin)
	}
	return &Tensor{DType: entry.DType, Shape: entry.Shape, offset: begin, size: end - begin}, nil
}

func sortAndCheckTiling(tensors []*Tensor) error {
	slices.SortStableFunc(tensors, func(a, b *Tensor) int {
		return cmp.Or(cmp.Compare(a.offset, b.offset), cmp.Compare(a.size, b.size))
	})
	var end int64
	for _, t := range tensors {
		if t.offset != end {
			return fmt.Errorf("tensor %.200s starts at byte %d of the data, but what precedes it ends at %d", t.Name, t.offset, end)
		}
		end += t.size
	}
	return nil
}
