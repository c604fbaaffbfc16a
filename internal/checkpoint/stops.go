package checkpoint

import (
	"maps"
	"slices"
	"strings"

	"github.com/anesplit/anesplit/internal/arch"
)

// turnEnds close a turn in the templates of the supported families.
var turnEnds = []string{"<turn|>", "<end_of_turn>", "<|eot_id|>", "<|im_end|>"}

// findSpecialIDs sets StopIDs and BOS. Merging tools tend to drop the
// end-of-turn id from one file or another, so every place that knows of it
// counts, the template included. named is tokenizer_config.json.
func (c *Checkpoint) findSpecialIDs(generation, named map[string]any) error {
	stops, err := arch.TokenIDs(c.path(generationName), generation, "eos_token_id")
	if err != nil {
		return err
	}
	bos, err := arch.TokenIDs(c.path(generationName), generation, "bos_token_id")
	if err != nil {
		return err
	}
	stops = slices.Concat(stops, c.config.StopIDs, c.ids(named["eos_token"]), c.ids(named["eot_token"]))
	for _, token := range turnEnds {
		if strings.Contains(c.template, token) {
			stops = append(stops, c.ids(token)...)
		}
	}
	slices.Sort(stops)
	stops = slices.Compact(stops)
	inside, _ := slices.BinarySearch(stops, c.Spec.Vocab)
	if c.StopIDs = stops[:inside]; inside < len(stops) {
		c.warnf("ignoring stop id %d%s, beyond the vocabulary of %d", stops[inside], andMore(len(stops)-inside-1), c.Spec.Vocab)
	}
	if inside == 0 && c.added != nil {
		c.warnf("no file gives an eos_token_id, so generation will stop only at its length limit")
	}
	for _, id := range slices.Concat(c.ids(named["bos_token"]), c.config.BOS, bos) {
		if id < c.Spec.Vocab {
			c.BOS = id
			break
		}
	}
	c.warnOfTokensWithoutEmbedding()
	return nil
}

// ids returns the id of an added token, if it is one. Older files spell a token
// as an object.
func (c *Checkpoint) ids(token any) []int {
	if object, ok := token.(map[string]any); ok {
		token = object["content"]
	}
	text, _ := token.(string)
	if id, ok := c.added[text]; ok && id >= 0 {
		return []int{id}
	}
	return nil
}

func (c *Checkpoint) warnOfTokensWithoutEmbedding() {
	beyond := slices.DeleteFunc(slices.Sorted(maps.Keys(c.added)), func(token string) bool { return c.added[token] < c.Spec.Vocab })
	if len(beyond) > 0 {
		c.warnf("the tokenizer's added token %.60q%s lies beyond the model's vocabulary of %d, so a prompt cannot contain it", beyond[0], andMore(len(beyond)-1), c.Spec.Vocab)
	}
}
