package bundle

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/anesplit/anesplit/internal/badinput"
	"github.com/anesplit/anesplit/internal/kernel"
)

// RoPETable is a .npy file of fp16 [positions, Width] cosines or sines.
type RoPETable struct {
	Value   string // the input that takes its rows
	File    string
	Sliding bool
	Sine    bool
	Width   int
}

var ropeTables = []RoPETable{
	{Value: CosSliding, File: "cos_sliding.npy", Sliding: true},
	{Value: SinSliding, File: "sin_sliding.npy", Sliding: true, Sine: true},
	{Value: CosFull, File: "cos_full.npy"},
	{Value: SinFull, File: "sin_full.npy", Sine: true},
}

// RoPETables lists the tables of the kinds of layer that the model has.
func (m *Model) RoPETables() []RoPETable {
	var tables []RoPETable
	for _, t := range ropeTables {
		if t.Width = m.HeadDim(t.Sliding); t.Width > 0 {
			tables = append(tables, t)
		}
	}
	return tables
}

// RoPERows is the number of positions that the tables are written for: what
// the contract's bundles have. A reader needs only Context.
func (m *Model) RoPERows() int { return max(2*m.Context, 4096) }

const (
	npyMagic      = "\x93NUMPY\x01\x00" // format 1.0, the only one that Swift reads
	npyHeaderSize = 128
)

// Size is the length of Encode's result.
func (t RoPETable) Size(rows int) int64 { return npyHeaderSize + 2*int64(rows)*int64(t.Width) }

// Encode returns the file. Pair i, in columns i and i + Width/2, turns by
// frequencies[i] at each position. Angles are float32, as in transformers.
func (t RoPETable) Encode(rows int, frequencies []float32) []byte {
	file := make([]byte, 0, t.Size(rows))
	file = binary.LittleEndian.AppendUint16(append(file, npyMagic...), npyHeaderSize-10)
	dict := fmt.Sprintf("{'descr': '<f2', 'fortran_order': False, 'shape': (%d, %d), }", rows, t.Width)
	file = append(file, dict+strings.Repeat(" ", npyHeaderSize-11-len(dict))+"\n"...)
	wave := math.Cos
	if t.Sine {
		wave = math.Sin
	}
	for position := range rows {
		start := len(file)
		for _, frequency := range frequencies {
			file = binary.LittleEndian.AppendUint16(file, kernel.Half(float32(wave(float64(float32(position)*frequency)))))
		}
		file = append(file, file[start:]...)
	}
	return file
}

var npyShape = regexp.MustCompile(`'shape':\s*\((\d{1,9}),\s*(\d{1,9}),?\s*\)`)

// parseNpy returns the data and shape of a two-dimensional fp16 array.
func parseNpy(path string, file []byte) (data []byte, rows, width int, err error) {
	if len(file) >= 10 && string(file[:8]) == npyMagic {
		start := min(len(file), 10+int(binary.LittleEndian.Uint16(file[8:])))
		header := file[10:start]
		if shape := npyShape.FindSubmatch(header); shape != nil && bytes.Contains(header, []byte("'<f2'")) && bytes.Contains(header, []byte("False")) {
			rows, _ = strconv.Atoi(string(shape[1])) // nine digits at most
			width, _ = strconv.Atoi(string(shape[2]))
			if len(file)-start != 2*rows*width {
				return nil, 0, 0, badinput.Errorf("%s holds %d bytes of data, but its shape [%d, %d] needs %d; %s", path, len(file)-start, rows, width, 2*rows*width, remedy)
			}
			return file[start:], rows, width, nil
		}
	}
	return nil, 0, 0, badinput.Errorf("%s is not a two-dimensional fp16 array in NumPy's format 1.0; %s", path, remedy)
}

// RoPE is an open table.
type RoPE struct {
	RoPETable
	Positions int
	mapped
	data []byte
}

// OpenRoPE maps a table, and checks that it covers the context.
func (b *Bundle) OpenRoPE(t RoPETable) (*RoPE, error) {
	r, err := b.openRoPE(t)
	if err == nil && (r.Width != t.Width || r.Positions < b.Model.Context) {
		_ = r.Close()
		return nil, badinput.Errorf("%s has shape [%d, %d], but the model needs %d rows of %d; %s",
			b.Path(t.File), r.Positions, r.Width, b.Model.Context, t.Width, remedy)
	}
	return r, err
}

// openRoPE takes the table's shape from the file.
func (b *Bundle) openRoPE(t RoPETable) (*RoPE, error) {
	r := &RoPE{RoPETable: t}
	file, err := r.open(b.Path(t.File))
	if err == nil {
		r.data, r.Positions, r.Width, err = parseNpy(b.Path(t.File), file)
	}
	if err != nil {
		_ = r.Close()
		return nil, err
	}
	return r, nil
}

// Rows returns the fp16 bytes of count positions from first on. They are
// mapped: read them under mmap.Guard.
func (r *RoPE) Rows(first, count int) []byte {
	return r.data[2*first*r.Width : 2*(first+count)*r.Width]
}
