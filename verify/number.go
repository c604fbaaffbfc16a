package verify

import (
	"bytes"
	"math"
	"strconv"
)

// A Number is a measurement, which for a broken bundle may not be finite. JSON
// has no such numbers, so they are the strings "NaN", "+Inf" and "-Inf" there.
type Number float64

// unknown is a figure that could not be measured.
var unknown = Number(math.NaN())

// MarshalJSON writes six significant digits.
func (n Number) MarshalJSON() ([]byte, error) {
	text := strconv.FormatFloat(float64(n), 'g', 6, 64)
	if !n.IsFinite() {
		text = strconv.Quote(text)
	}
	return []byte(text), nil
}

// UnmarshalJSON reads what MarshalJSON writes. A null leaves n as it is.
func (n *Number) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	f, err := strconv.ParseFloat(string(bytes.Trim(data, `"`)), 64)
	*n = Number(f)
	return err
}

// IsFinite reports whether n is neither NaN nor infinite.
func (n Number) IsFinite() bool { return !math.IsNaN(float64(n)) && !math.IsInf(float64(n), 0) }
