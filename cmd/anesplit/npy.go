package main

import (
	"encoding/binary"
	"fmt"
	"io"
	"strings"

	"github.com/anesplit/anesplit/internal/atomicfile"
	"github.com/anesplit/anesplit/internal/kernel"
)

// writeMatrix writes a float32 [rows, columns] array in NumPy's format 1.0, a row at a time.
func writeMatrix(path string, rows, columns int, fill func(writeRow func([]float32) error) error) error {
	const magic, headerSize = "\x93NUMPY\x01\x00", 128
	const dictSize = headerSize - len(magic) - 2
	dict := fmt.Sprintf("{'descr': '<f4', 'fortran_order': False, 'shape': (%d, %d), }", rows, columns)
	header := binary.LittleEndian.AppendUint16([]byte(magic), uint16(dictSize))
	header = append(header, dict+strings.Repeat(" ", dictSize-len(dict)-1)+"\n"...)
	return atomicfile.Write(path, func(w io.Writer) error {
		if _, err := w.Write(header); err != nil {
			return err
		}
		return fill(func(row []float32) error {
			_, err := w.Write(kernel.Bytes(row))
			return err
		})
	})
}
