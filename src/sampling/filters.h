#pragma once

// The samplers that keep no state between tokens. Each leaves at least one candidate, and at least
// `min_keep` where it takes that and there are so many.

#include <cstddef>
#include <optional>

#include "sampling/candidates.h"

namespace onebit {

// Keeps the fewest of the likeliest tokens whose probabilities reach `p`.
void keep_top_p(Candidates& candidates, float p, size_t min_keep);

// Keeps the tokens that are at least `p` times as likely as the best.
void keep_min_p(Candidates& candidates, float p, size_t min_keep);

// Keeps the tokens whose surprise is nearest to the entropy, until their probabilities exceed `p`.
void keep_typical(Candidates& candidates, float p, size_t min_keep);

// Keeps the logits within `n` standard deviations of the largest.
void keep_top_n_sigma(Candidates& candidates, float n);

// XTC: of the tokens whose probability reaches `threshold`, drops all but the least likely.
void exclude_top_choices(Candidates& candidates, float threshold, size_t min_keep);

// Divides the logits by `temperature`. At 0 only the likeliest token is left.
void apply_temperature(Candidates& candidates, float temperature);

// A temperature within `range` of `temperature`: the lowest for a certain distribution and the
// highest for a uniform one, following the normalised entropy to the power `exponent`.
float dynamic_temperature(Candidates& candidates, float temperature, float range, float exponent);

// For code completion: ends the text if an end token has any real chance, and otherwise keeps only
// confident continuations. If there is none, the one candidate left is `end`, where that is given.
void keep_infill(Candidates& candidates, const Tokenizer& tokenizer, std::optional<Token> end);

}  // namespace onebit
