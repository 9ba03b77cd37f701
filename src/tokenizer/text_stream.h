#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace onebit {

// Turns token pieces into text that can be sent. Every chunk is valid UTF-8, with U+FFFD for bad
// bytes, and the joined chunks do not depend on how the bytes were cut into pieces.
class TextStream {
 public:
  // The text ends before the first stop string to be completed. Throws kUsage for one that is empty
  // or not UTF-8.
  explicit TextStream(std::vector<std::string> stop_strings = {});

  // What can be sent now: it holds back a partial character, and text that may yet become a stop
  // string. Nothing once stopped.
  std::string push(std::string_view piece);

  // As push(), for the spelling of a token that adds no text. If a stop string contains the
  // spelling, it takes part in the search for stop strings. It is never sent.
  std::string push_hidden(std::string_view spelling);

  // What was held back. Call it when generation ends, for whatever reason.
  std::string finish();

  bool stopped() const { return stopped_by_.has_value(); }
  // The index of the stop string that ended the text.
  std::optional<size_t> stopped_by() const { return stopped_by_; }

 private:
  struct Stop {
    std::string text;
    std::vector<size_t>
        borders;         // [i]: the longest proper prefix of text[0..i] that is also its suffix
    size_t matched = 0;  // bytes of text with which the stream now ends
  };

  std::string scan(std::string_view text, bool hidden = false);
  std::string release(size_t bytes);

  std::vector<Stop> stops_;
  std::string partial_;               // an unfinished character
  std::string held_;                  // whole characters that begin a stop string
  std::vector<bool> held_is_hidden_;  // for each byte of held_
  std::optional<size_t> stopped_by_;
};

// `bytes` with U+FFFD for each bad or unfinished sequence.
std::string valid_utf8(std::string_view bytes);

}  // namespace onebit
