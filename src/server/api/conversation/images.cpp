#include "server/api/conversation/images.h"

#include "base/base64.h"
#include "server/api/conversation/history.h"

namespace onebit::server {

image::SharedFile read_inline_image(const Field& data, std::string name) {
  std::string_view text = data.is_string() ? std::string_view(data.text()) : "";
  if (text.starts_with("data:")) text.remove_prefix(text.find(',') + 1);
  std::optional<std::string> bytes = text.empty() ? std::nullopt : decode_base64(text);
  image::File file{std::move(name), bytes ? std::move(*bytes) : ""};
  if (!bytes) {
    file.problem =
        "is an image that is neither base64 nor a data URL; the server fetches no URL and opens no "
        "file";
  }
  return std::make_shared<const image::File>(std::move(file));
}

image::SharedFile read_image_block(const Field& block) {
  accept_fields(block, {"type", "detail", "file_id", "cache_control", "prompt_cache_breakpoint",
                        "mimeType", "uuid"});
  const Field url = block["image_url"];  // OpenAI
  const Field source = block["source"];  // Anthropic
  if (url.is_object()) accept_fields(url, {"detail"});
  if (source.is_object()) accept_fields(source, {"type", "media_type", "url", "file_id"});
  if (url) return read_inline_image(url.is_object() ? url["url"] : url, block.path());
  return read_inline_image((source.is_object() ? source : block)["data"], block.path());
}

}  // namespace onebit::server
