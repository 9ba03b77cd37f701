#pragma once

// An assertion that an action throws onebit::Error with a given text in its message.

#include <gtest/gtest.h>

#include <functional>
#include <string_view>

#include "base/error.h"

namespace onebit {

inline testing::AssertionResult fails_with(std::string_view part,
                                           const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    if (std::string_view(error.what()).find(part) != std::string_view::npos)
      return testing::AssertionSuccess();
    return testing::AssertionFailure() << "the message is: " << error.what();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace onebit
