#include <algorithm>
#include <cctype>
#include <fstream>

#include "base/fail.h"
#include "base/log.h"
#include "gate/gate.h"

namespace onebit::gate {

// A passed check is recorded as an empty file in `cache`, named after the version and the device.
void check_once(Backend& device, const std::filesystem::path& cache, const std::string& version) {
  std::string name = version + "-" + device.info().description;
  std::ranges::replace_if(
      name, [](unsigned char c) { return std::isalnum(c) == 0 && c != '.'; }, '-');
  const std::filesystem::path record = cache / "gate-v1" / name;
  std::error_code ignored;  // without a record, the check merely runs again
  if (!cache.empty() && std::filesystem::exists(record, ignored)) return;

  log_info("onebit has not been tried on this kind of device, so its arithmetic is checked once");
  check_ops(device, Form::kShort, [&](const Result& result) {
    if (result.passed) return;
    fail(ErrorCode::kDevice,
         "{} gives wrong results ({}: {}); use --device cpu, and report what `onebit doctor "
         "--gate` prints",
         device.info().description, result.name, result.detail);
  });
  if (cache.empty()) return;
  std::filesystem::create_directories(record.parent_path(), ignored);
  const std::ofstream file(record);
}

}  // namespace onebit::gate
