#pragma once

// Streaming of generated text: whole UTF-8 characters, and stop strings.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace onebit {

// Turns token pieces into chunks of text that are safe to send to a client. Every chunk is valid
// UTF-8, with U+FFFD for invalid bytes, and the concatenated chunks do not depend on how the bytes
// were divided into pieces.
class TextStream {
 public:
  // The output ends just before the first stop string that is completed. Throws kUsage for a stop
  // string that is empty or not UTF-8.
  explicit TextStream(std::vector<std::string> stop_strings = {});

  // Appends a token's piece, and returns the text that can be sent now. A partial character is held
  // back, as is text that may be the start of a stop string. After a stop it returns "".
  std::string push(std::string_view piece);

  // Like push(), for a control token that is left out of the reply. Its text is never returned, but
  // it is matched against the stop strings that contain it, such as "<|im_start|>".
  std::string push_hidden(std::string_view spelling);

  // Returns the text that was held back. Call it when generation ends, for whatever reason.
  std::string finish();

  bool stopped() const { return stopped_by_.has_value(); }
  // The index of the stop string that ended the text.
  std::optional<size_t> stopped_by() const { return stopped_by_; }

 private:
  struct Stop {
    std::string text;
    // borders[i] is the length of the longest proper prefix of text[0..i] that is also its suffix.
    std::vector<size_t> borders;
    size_t matched = 0;  // length of the prefix of `text` that ends the stream
  };

  std::string scan(std::string_view text, bool hidden = false);
  std::string release(size_t bytes);

  std::vector<Stop> stops_;
  std::string partial_;               // an unfinished character
  std::string held_;                  // text that may be the start of a stop string
  std::vector<bool> held_is_hidden_;  // for each byte of held_
  std::optional<size_t> stopped_by_;
};

// Returns `bytes` with U+FFFD in place of each invalid or truncated UTF-8 sequence.
std::string valid_utf8(std::string_view bytes);

}  // namespace onebit
