// The functions of libcurl that onebit uses, passed on to the system's library. That is opened at
// the first download, so the packaged program runs local models without it, and downloads with the
// system's own certificates and fixes.

#include <curl/curl.h>
#include <dlfcn.h>

#include <cstdarg>

#include "base/error.h"

#undef curl_easy_setopt
#undef curl_easy_getinfo

namespace {

template <class Function>
Function* find(Function& /*declared*/, const char* name) {
  static void* const library = [] {
    void* usual = dlopen("libcurl.so.4", RTLD_NOW);
    return usual != nullptr ? usual : dlopen("libcurl-gnutls.so.4", RTLD_NOW);
  }();
  void* function = library != nullptr ? dlsym(library, name) : nullptr;
  if (function == nullptr) {
    throw onebit::Error(onebit::ErrorCode::kUnsupported,
                        "downloading needs libcurl (libcurl.so.4), which is not installed");
  }
  return reinterpret_cast<Function*>(function);
}

}  // namespace

#define ONEBIT_CURL(name) find(name, #name)

// On 64-bit Linux an option's value is passed the same way whether it is a number or a pointer.
#define ONEBIT_PASS_ON(name, handle, key) \
  va_list rest;                           \
  va_start(rest, key);                    \
  void* value = va_arg(rest, void*);      \
  va_end(rest);                           \
  return ONEBIT_CURL(name)(handle, key, value)

CURLcode curl_global_init(long flags) { return ONEBIT_CURL(curl_global_init)(flags); }
CURL* curl_easy_init() { return ONEBIT_CURL(curl_easy_init)(); }
void curl_easy_cleanup(CURL* curl) { ONEBIT_CURL(curl_easy_cleanup)(curl); }

const char* curl_easy_strerror(CURLcode code) { return ONEBIT_CURL(curl_easy_strerror)(code); }
CURLcode curl_easy_setopt(CURL* curl, CURLoption option, ...) {
  ONEBIT_PASS_ON(curl_easy_setopt, curl, option);
}
CURLcode curl_easy_getinfo(CURL* curl, CURLINFO info, ...) {
  ONEBIT_PASS_ON(curl_easy_getinfo, curl, info);
}
curl_slist* curl_slist_append(curl_slist* list, const char* text) {
  return ONEBIT_CURL(curl_slist_append)(list, text);
}

void curl_slist_free_all(curl_slist* list) {
  if (list != nullptr) ONEBIT_CURL(curl_slist_free_all)(list);
}

CURLM* curl_multi_init() { return ONEBIT_CURL(curl_multi_init)(); }
CURLMcode curl_multi_cleanup(CURLM* multi) { return ONEBIT_CURL(curl_multi_cleanup)(multi); }
CURLMcode curl_multi_add_handle(CURLM* multi, CURL* curl) {
  return ONEBIT_CURL(curl_multi_add_handle)(multi, curl);
}
CURLMcode curl_multi_remove_handle(CURLM* multi, CURL* curl) {
  return ONEBIT_CURL(curl_multi_remove_handle)(multi, curl);
}
CURLMcode curl_multi_perform(CURLM* multi, int* running) {
  return ONEBIT_CURL(curl_multi_perform)(multi, running);
}
CURLMsg* curl_multi_info_read(CURLM* multi, int* left) {
  return ONEBIT_CURL(curl_multi_info_read)(multi, left);
}

CURLMcode curl_multi_poll(CURLM* multi, curl_waitfd* others, unsigned count, int milliseconds,
                          int* ready) {
  return ONEBIT_CURL(curl_multi_poll)(multi, others, count, milliseconds, ready);
}
