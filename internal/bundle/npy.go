package bundle

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"regexp"
	"strconv"

	"github.com/anesplit/anesplit/internal/badinput"
)

const (
	npyMagic      = "\x93NUMPY\x01\x00" // format 1.0, the only one that Swift reads
	npyHeaderSize = 128
)

// NpyHeader starts a NumPy file that holds [rows, columns] of a type such as "<f2".
func NpyHeader(dtype string, rows, columns int) []byte {
	const dictSize = npyHeaderSize - len(npyMagic) - 2
	dict := fmt.Sprintf("{'descr': '%s', 'fortran_order': False, 'shape': (%d, %d), }", dtype, rows, columns)
	return fmt.Appendf(binary.LittleEndian.AppendUint16([]byte(npyMagic), uint16(dictSize)), "%-*s\n", dictSize-1, dict)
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
				return nil, 0, 0, badinput.Errorf("%s holds %d bytes of data, but its shape [%d, %d] needs %d; %s", path, len(file)-start, rows, width, 2*rows*width, Remedy)
			}
			return file[start:], rows, width, nil
		}
	}
	return nil, 0, 0, badinput.Errorf("%s is not a two-dimensional fp16 array in NumPy's format 1.0; %s", path, Remedy)
}
