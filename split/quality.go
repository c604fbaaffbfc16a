package split

import (
	"context"

	"github.com/anesplit/anesplit/internal/checkpoint"
	"github.com/anesplit/anesplit/internal/transform"
	"github.com/anesplit/anesplit/internal/tune"
	"github.com/anesplit/anesplit/palettize"
)

// refined is what the search for quality hands to the writer.
type refined struct {
	Transforms *transform.Set
	// Palette, if not nil, gives a matrix's finished palette, or nil to have one fitted.
	Palette func(tensor string) (p *palettize.Palette, rowScales []uint16, err error)
	// Done, if not nil, is called once the bundle is in place.
	Done func()
}

// refine chooses the rewrites. It runs before any weight is written, and may redraw bp.
func refine(ctx context.Context, ck *checkpoint.Checkpoint, bp *blueprint, _ Options) (*refined, error) {
	if bp.transforms == nil {
		return &refined{}, nil
	}
	return &refined{Transforms: bp.transforms}, tune.Gains(ctx, bp.spec, ck, bp.transforms, bp.tuning)
}
