package batch

import (
	"fmt"

	"github.com/kerf/kerf/internal/runtime/pages"
)

// CheckPicks refuses a selection that a back end cannot make.
func (c *Chunk) CheckPicks(s *pages.Sparsity, g pages.Geometry) error {
	first, end := s.Old(g, c.Start)
	if c.Picks < 0 || c.Picks > 0 && (len(c.Tokens) > 1 || c.Picks > end-first) || c.Rule < pages.Scored || c.Rule > pages.Random {
		return fmt.Errorf("%d tokens at position %d cannot pick %d pages by rule %d", len(c.Tokens), c.Start, c.Picks, c.Rule)
	}
	return nil
}
