#include "npu/exchange.h"

#include <curl/curl.h>

#include "base/fail.h"

namespace onebit::npu {
namespace {

constexpr size_t kMaxUnread = 16 << 20;
constexpr int kWaitMilliseconds = 20;

size_t receive(char* data, size_t /*one*/, size_t count, void* to) {
  auto& received = *static_cast<std::string*>(to);
  if (received.size() + count > kMaxUnread) return 0;
  received.append(data, count);
  return count;
}

}  // namespace

struct Exchange::Handles {
  CURLM* multi = curl_multi_init();
  CURL* easy = curl_easy_init();
  curl_slist* headers =
      curl_slist_append(curl_slist_append(nullptr, "Content-Type: application/json"), "Expect:");

  ~Handles() {
    curl_multi_remove_handle(multi, easy);
    curl_easy_cleanup(easy);
    curl_multi_cleanup(multi);
    curl_slist_free_all(headers);
  }
};

Exchange::Exchange(int port, const std::string& path, const std::string& json)
    : handles_(std::make_unique<Handles>()) {
  CURL* easy = handles_->easy;
  if (easy == nullptr || handles_->multi == nullptr) fail(ErrorCode::kIo, "cannot set up libcurl");
  curl_easy_setopt(easy, CURLOPT_URL, fmt::format("http://127.0.0.1:{}{}", port, path).c_str());
  curl_easy_setopt(easy, CURLOPT_PROXY, "");
  curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, receive);
  curl_easy_setopt(easy, CURLOPT_WRITEDATA, &received);
  if (!json.empty()) {
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, handles_->headers);
    curl_easy_setopt(easy, CURLOPT_COPYPOSTFIELDS, json.c_str());
  }
  curl_multi_add_handle(handles_->multi, easy);
}

Exchange::~Exchange() = default;

bool Exchange::pump() {
  const size_t before = received.size();
  int count = 0;
  curl_multi_poll(handles_->multi, nullptr, 0, kWaitMilliseconds, nullptr);
  curl_multi_perform(handles_->multi, &count);
  if (const CURLMsg* message = curl_multi_info_read(handles_->multi, &count)) {
    end = message->data.result == CURLE_OK ? "" : curl_easy_strerror(message->data.result);
  }
  return received.size() > before;
}

}  // namespace onebit::npu
