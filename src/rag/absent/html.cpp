// The HTML parser of a build without ONEBIT_HTML.

#include "base/fail.h"
#include "rag/parsers.h"

namespace onebit::rag {

Document parse_html(const std::string& /*text*/) {
  fail(ErrorCode::kUnsupported,
       "this onebit was built without a reader of HTML (ONEBIT_HTML); save it as text");
}

}  // namespace onebit::rag
