#pragma once

// Corrections for published files whose tokenizer keys are wrong or incomplete.

#include "formats/metadata.h"

namespace onebit {

// Corrects the tokenizer keys and chat template of the files that are known to need it, and logs
// each change. Call it once after opening a model, before anything reads those keys.
void correct_known_faults(Metadata& metadata);

// For a SentencePiece vocabulary that was saved without scores or merges: whether the model's
// original tokenizer merges runs of spaces last, whatever their ids. True of Llama 2's vocabulary,
// which Phi-3 and TinyLlama share.
bool ranks_space_runs_last(const MetaValue::Strings& tokens);

}  // namespace onebit
