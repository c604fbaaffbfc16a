package palettize

import "github.com/anesplit/anesplit/internal/kernel"

// points are weighted values in ascending order, to be cut into clusters. A list
// of cuts starts with 0 and ends with len(): cluster c is points cuts[c] to cuts[c+1]-1.
//
// Here and in the solver, every product that meets an addition is wrapped in
// float64(), which stops the compiler from fusing the two on some CPUs.
type points struct {
	value  []float64
	prefix []moment // prefix[i] totals the points before i
}

func (p *points) len() int { return len(p.value) }

func (p *points) reset(capacity int) {
	p.value = resize(p.value, capacity)[:0]
	p.prefix = resize(p.prefix, capacity+1)[:1]
	p.prefix[0] = moment{}
}

func (p *points) add(weight, sum float64) {
	last := p.prefix[len(p.value)]
	p.value = append(p.value, sum/weight)
	p.prefix = append(p.prefix, moment{last.weight + weight, last.sum + sum})
}

// gain is how much squared error a cluster saves by standing at its mean and not
// at zero. It lies between two prefixes. The best cuts have the largest total gain.
func gain(from, to moment) float64 {
	sum := to.sum - from.sum
	return sum * sum / (to.weight - from.weight)
}

func (p *points) mean(from, to int) float64 {
	if to == from+1 {
		return p.value[from]
	}
	mean := (p.prefix[to].sum - p.prefix[from].sum) / (p.prefix[to].weight - p.prefix[from].weight)
	if !(mean >= p.value[from]) { // rounding in the prefixes must not unsort the table
		return p.value[from]
	}
	return min(mean, p.value[to-1])
}

func (p *points) squaredError(cuts []int) (total float64) {
	for c, from := range cuts[:len(cuts)-1] {
		mean := p.mean(from, cuts[c+1])
		for i := from; i < cuts[c+1]; i++ {
			d := p.value[i] - mean
			total += float64(d * d * (p.prefix[i+1].weight - p.prefix[i].weight))
		}
	}
	return total
}

// means fills table with the clusters' means, repeating the last.
func (p *points) means(table []uint16, cuts []int) {
	for entry := range table {
		c := min(entry, len(cuts)-2)
		mean := min(max(p.mean(cuts[c], cuts[c+1]), -65504), 65504)
		if table[entry] = kernel.Half(float32(mean)); table[entry] == 0x8000 {
			table[entry] = 0
		}
	}
}
