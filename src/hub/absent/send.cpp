// For a build without ONEBIT_DOWNLOADS.

#include "base/fail.h"
#include "hub/http.h"

namespace onebit::hub {

Response send(const Settings& /*settings*/, const Request& /*request*/) {
  fail(ErrorCode::kUnsupported,
       "this onebit was built without downloads (ONEBIT_DOWNLOADS); fetch the model in another "
       "way, and give its path");
}

}  // namespace onebit::hub
