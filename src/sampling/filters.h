#pragma once

// The stateless samplers: top-p, min-p, typical-p, top-n-sigma, XTC, temperature and infill. Each
// leaves at least one candidate, and those with a `min_keep` leave at least that many if there are
// enough.

#include <cstddef>
#include <optional>

#include "sampling/candidates.h"

namespace onebit {

// Top-p (nucleus): keeps the smallest set of likeliest tokens whose probabilities sum to `p` or
// more.
void keep_top_p(Candidates& candidates, float p, size_t min_keep);

// Min-p: keeps the tokens that are at least `p` times as likely as the likeliest.
void keep_min_p(Candidates& candidates, float p, size_t min_keep);

// Typical-p: keeps the tokens whose surprise (-log probability) is nearest to the entropy, until
// their probabilities sum to more than `p`.
void keep_typical(Candidates& candidates, float p, size_t min_keep);

// Top-n-sigma: keeps the tokens whose logit is within `n` standard deviations of the largest.
void keep_top_n_sigma(Candidates& candidates, float n);

// XTC: of the tokens whose probability reaches `threshold`, drops all but the least likely.
void exclude_top_choices(Candidates& candidates, float threshold, size_t min_keep);

// Divides the logits by `temperature`. At 0 only the likeliest token is left.
void apply_temperature(Candidates& candidates, float temperature);

// Dynamic temperature: returns a value within `range` of `temperature`. It is lowest when one token
// is certain and highest for a uniform distribution, and follows the normalized entropy to the
// power `exponent`.
float dynamic_temperature(Candidates& candidates, float temperature, float range, float exponent);

// llama.cpp's infill sampler, for code completion. It keeps only the end-of-generation tokens if
// they are likely enough, and otherwise only the confident continuations. If there is none, the one
// candidate left is `end`, when that is given.
void keep_infill(Candidates& candidates, const Tokenizer& tokenizer, std::optional<Token> end);

}  // namespace onebit
