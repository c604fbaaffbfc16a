package palettize

import (
	"math"
	"slices"
)

// A solver cuts points into k clusters, in three steps. It picks sites, a dozen or
// so places for each cluster where a cut may fall; it finds the best cuts among the
// sites, exactly; and it then lets those cuts slide over the points between sites.
type solver struct {
	length []float64 // of the gap after each point; see measure
	sites  []int
	prefix []moment // at each site
	best   []float64
	from   []int32

	cuts, fewer, more []int
	choices           [][window]uint8
}

// solve returns the cuts of at most k clusters. They are valid until the next call.
func (s *solver) solve(p *points, k int) []int {
	if p.len() <= k {
		s.cuts = s.cuts[:0]
		for i := range p.len() + 1 {
			s.cuts = append(s.cuts, i)
		}
		return s.cuts
	}
	cluster := s.pickSites(p, k)
	// By high-resolution theory, one more cluster saves about this much error.
	s.search(k, cluster*cluster*cluster/6)
	for i, site := range s.cuts {
		s.cuts[i] = s.sites[site]
	}
	s.refine(p, p.len()/len(s.sites))
	return s.cuts
}

// measure gives each gap between points the length cbrt(weight * distance^2). The
// clusters of an optimal quantizer are about equally long by this measure.
func (s *solver) measure(p *points) (total, longest float64) {
	s.length = resize(s.length, p.len()-1)
	var most uint64
	for i := range s.length {
		d := p.value[i+1] - p.value[i]
		weight := (p.prefix[i+2].weight - p.prefix[i].weight) / 2
		// A third of the exponent: within 4%, never zero, and the same on every CPU.
		root := math.Float64bits(weight*d*d)/3 + 0x2a9f7893782da1ce
		s.length[i], most = math.Float64frombits(root), max(most, root)
		total += s.length[i]
	}
	return total, math.Float64frombits(most)
}

// pickSites spreads sites evenly by measure, and returns a cluster's likely length.
func (s *solver) pickSites(p *points, k int) (cluster float64) {
	total, longest := s.measure(p)
	// However far off an outlier lies, it takes only one cluster.
	for cluster = total / float64(k); longest > 2*cluster; cluster = total / float64(k) {
		total, longest = 0, cluster
		for _, length := range s.length {
			total += min(length, longest)
		}
	}
	const sitesPerCluster, fewestSites = 12, 96
	for step := cluster / float64(max(sitesPerCluster, fewestSites/k)); ; step /= 2 {
		s.sites = append(s.sites[:0], 0)
		var run float64
		for i, length := range s.length {
			if run += length; run >= step {
				s.sites = append(s.sites, i+1)
				if run -= step; run > step/2 {
					run = step / 2
				}
			}
		}
		if s.sites = append(s.sites, p.len()); len(s.sites) > min(4*k, p.len()) {
			break
		}
	}
	s.prefix = s.prefix[:0]
	for _, site := range s.sites {
		s.prefix = append(s.prefix, p.prefix[site])
	}
	return cluster
}

// search sets s.cuts to the best k clusters between sites. The least error is convex
// in the number of clusters, so some price for each cluster makes k the best number.
func (s *solver) search(k int, price float64) {
	last := len(s.sites) - 1
	s.fewer, s.more = append(s.fewer[:0], 0, last), s.more[:0]
	for i := range last + 1 {
		s.more = append(s.more, i)
	}
	if last == k {
		s.cuts = append(s.cuts[:0], s.more...)
		return
	}
	for guesses := 3; ; guesses-- {
		if guesses <= 0 { // the price at which the two nearest answers tie
			price = (s.totalGain(s.more) - s.totalGain(s.fewer)) / float64(len(s.more)-len(s.fewer))
		}
		s.cutAtPrice(price)
		found := len(s.cuts) - 1
		switch {
		case found == k:
			return
		case found < k && len(s.cuts) > len(s.fewer):
			s.fewer, s.cuts = s.cuts, s.fewer
		case found > k && len(s.cuts) < len(s.more):
			s.more, s.cuts = s.cuts, s.more
		case guesses <= 0:
			s.splice(k)
			return
		}
		if len(s.fewer) > 2 && len(s.more) <= last {
			guesses = 0
		}
		ratio := float64(found) / float64(k)
		price *= ratio * ratio * ratio
	}
}

func (s *solver) totalGain(cuts []int) (total float64) {
	for c := 1; c < len(cuts); c++ {
		total += gain(s.prefix[cuts[c-1]], s.prefix[cuts[c]])
	}
	return total
}

// cutAtPrice sets s.cuts to the clusters with the most gain, less a price for each.
func (s *solver) cutAtPrice(price float64) {
	n := len(s.prefix)
	s.best, s.from = resize(s.best, n), resize(s.from, n)
	s.best[0] = 0
	start := 0 // where the best last cluster starts: it never moves left
	for end := 1; end < n; end++ {
		to, most := s.prefix[end], math.Inf(-1)
		first := start
		best := s.best[first:end]
		for i, from := range s.prefix[first:end] {
			if total := best[i] + gain(from, to); total > most {
				most, start = total, first+i
			}
		}
		s.best[end], s.from[end] = most-price, int32(start)
	}
	s.cuts = s.cuts[:0]
	for end := n - 1; end > 0; end = int(s.from[end]) {
		s.cuts = append(s.cuts, end)
	}
	s.cuts = append(s.cuts, 0)
	slices.Reverse(s.cuts)
}

// splice makes k clusters from two answers that tie at one price: it starts with
// s.more and crosses over to s.fewer within a cluster of it, which keeps the tie.
func (s *solver) splice(k int) {
	extra := k + 1 - len(s.fewer)
	c := 0
	for s.more[c+extra+1] > s.fewer[c+1] {
		c++
	}
	s.cuts = append(append(s.cuts[:0], s.more[:c+extra+1]...), s.fewer[c+1:]...)
}

// window is the number of places that slide tries for each cut.
const window = 5

// refine slides the cuts in ever smaller strides, starting near the sites' spacing.
func (s *solver) refine(p *points, spacing int) {
	const maxSlides = 4 // at one stride
	for stride := max(spacing/2, 1); stride > 0; stride /= 2 {
		for range maxSlides {
			if !s.slide(p, stride) {
				break
			}
		}
	}
}

// slide moves all cuts at once to their best places within a few strides. Unlike
// Lloyd's steps, it takes no longer when the cuts must all move together. It reports
// whether any cut went as far as it could.
func (s *solver) slide(p *points, stride int) (reachedEdge bool) {
	const middle = window / 2
	k, n := len(s.cuts)-1, p.len()
	place := func(c, choice int) int {
		if c == 0 || c == k {
			return s.cuts[c]
		}
		return min(max(s.cuts[c]+(choice-middle)*stride, 1), n-1)
	}
	s.choices = resize(s.choices, k+1)
	var best [window]float64
	var before [window]moment
	for c := 1; c <= k; c++ {
		var next [window]float64
		var here [window]moment
		for j := range window {
			to := p.prefix[place(c, j)]
			most, choice := math.Inf(-1), middle
			for i := range window {
				if total := best[i] + gain(before[i], to); total > most && before[i].weight < to.weight {
					most, choice = total, i
				}
			}
			next[j], here[j], s.choices[c][j] = most, to, uint8(choice)
		}
		best, before = next, here
	}
	for c, choice := k, middle; c > 1; c-- {
		choice = int(s.choices[c][choice])
		moved := place(c-1, choice)
		reachedEdge = reachedEdge || max(moved-s.cuts[c-1], s.cuts[c-1]-moved) == middle*stride
		s.cuts[c-1] = moved
	}
	return reachedEdge
}
