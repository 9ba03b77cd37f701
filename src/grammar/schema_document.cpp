#include "grammar/schema_document.h"

#include <charconv>
#include <mutex>

#include "base/fail.h"
#include "base/log.h"
#include "base/percent_encoding.h"
#include "grammar/builder.h"

namespace onebit::grammar {
namespace {

// A regular expression for each JSON Schema `format`. Each accepts only valid texts, but may reject
// rare valid ones.
std::map<std::string_view, std::string> format_patterns() {
  const std::string date =
      R"(([1-9]\d{3}-((0[13578]|1[02])-(0[1-9]|[12]\d|3[01])|(0[469]|11)-(0[1-9]|[12]\d|30)|02-(0[1-9]|1\d|2[0-8])))"
      R"(|([1-9]\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00)-02-29))";
  const std::string time =
      R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[-+]([01]\d|2[0-3]):[0-5]\d))";
  const std::string clock = R"(T(\d{1,9}H(\d{1,9}M(\d{1,9}S)?)?|\d{1,9}M(\d{1,9}S)?|\d{1,9}S))";
  const std::string label = "[a-zA-Z0-9]([a-zA-Z0-9-]{0,38}[a-zA-Z0-9])?";
  const std::string host = "(" + label + R"(\.){0,5})";
  const std::string word = R"([\w!#$%&'*+/=?^`{|}~-]{1,32})";
  const std::string email =
      word + R"((\.)" + word + "){0,3}@" + label + R"(\.)" + host + "[a-zA-Z]{2,24}";
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string safe = R"(([\w.~!$&'()*+,;=-]|%[\da-fA-F]{2}))";
  const std::string path = "(" + safe + "|[:@/])*";
  const std::string query = R"((\?()" + safe + "|[:@/?])*)?(#(" + safe + "|[:@/?])*)?";
  const std::string uri = R"([a-zA-Z][a-zA-Z\d+.-]{0,31}:(//[\w.-]*(:\d{1,5})?(/)" + path + ")?|" +
                          safe + path + ")" + query;
  const std::string reference = "(" + uri + "|/?(" + safe + "+(/" + path + ")?)?" + query + ")";
  std::string ipv6 = "(X:){7}X|(X:){1,7}:|:(:X){1,7}|::";
  for (int before = 1; before < 7; ++before)
    ipv6 += fmt::format("|(X:){{{}}}(:X){{1,{}}}", before, 7 - before);
  for (size_t at = 0; (at = ipv6.find('X', at)) != std::string::npos;)
    ipv6.replace(at, 1, R"([\da-fA-F]{1,4})");
  return {
      {"date", date},
      {"time", time},
      {"date-time", date + "T" + time},
      {"duration", R"(P((\d{1,9}Y(\d{1,9}M(\d{1,9}D)?)?|\d{1,9}M(\d{1,9}D)?|\d{1,9}D)()" + clock +
                       ")?|" + clock + R"(|\d{1,9}W))"},
      {"email", email},
      {"idn-email", email},
      {"hostname", "(" + label + R"(\.){0,5})" + label},
      {"idn-hostname", R"(([a-z0-9]{1,40}\.){0,5}[a-z0-9]{1,40})"},
      {"ipv4", "(" + octet + R"(\.){3})" + octet},
      {"ipv6", ipv6},
      {"uuid", R"([\da-fA-F]{8}(-[\da-fA-F]{4}){3}-[\da-fA-F]{12})"},
      {"uri", uri},
      {"url", uri},
      {"iri", uri},
      {"uri-reference", reference},
      {"iri-reference", reference},
      {"json-pointer", "(/([^~/]|~[01])*)*"},
      {"byte", R"(([a-zA-Z\d+/]{4})*([a-zA-Z\d+/]{2}==|[a-zA-Z\d+/]{3}=)?)"},
  };
}

// Resolves a URI reference, which must have no fragment, against `base`.
std::string join_uri(const std::string& base, std::string_view reference) {
  if (reference.empty()) return base;
  if (reference.find(':') < reference.find('/')) return std::string(reference);
  const size_t host = base.find("//");
  if (!reference.starts_with('/'))
    return base.substr(0, base.rfind('/') + 1) + std::string(reference);
  return (host == std::string::npos ? "" : base.substr(0, base.find('/', host + 2))) +
         std::string(reference);
}

const Json* follow_pointer(const Json* at, std::string_view pointer) {
  while (at != nullptr && !pointer.empty()) {
    const size_t end = std::min(pointer.find('/', 1), pointer.size());
    std::string key;
    for (size_t i = 1; i < end; ++i)
      key += pointer[i] != '~' || i + 1 == end ? pointer[i] : "~/"[pointer[++i] & 1];
    pointer.remove_prefix(end);
    if (at->type == Json::kArray) {
      size_t index = SIZE_MAX;
      std::from_chars(key.data(), key.data() + key.size(), index);
      at = index < at->items.size() ? &at->items[index] : nullptr;
    } else {
      at = at->find(key);
    }
  }
  return at;
}

}  // namespace

SchemaDocument::SchemaDocument(std::string_view source, StepBudget& steps) : steps_(steps) {
  if (source.size() > kMaxSourceBytes) {
    fail(ErrorCode::kBadInput, "it has {} bytes; the limit is {}", source.size(), kMaxSourceBytes);
  }
  std::string why;
  std::optional<Json> parsed = parse_json(source, &why);
  if (!parsed) fail(ErrorCode::kBadInput, "{}", why);
  root_ = std::move(*parsed);
  const Json* draft = root_.find("$schema");
  old_draft_ = draft != nullptr && draft->text.find("draft-0") != std::string::npos;
  named_[""] = &root_;
  index(root_, "");
}

void SchemaDocument::index(const Json& json, const std::string& outer_base) {
  const auto text_of = [&](std::string_view key) {
    const Json* value = json.find(key);
    return value != nullptr && value->type == Json::kString ? value : nullptr;
  };
  const Json* reference = text_of("$ref");
  const Json* id = text_of("$id");
  if (id == nullptr && (old_draft_ || &json == &root_)) id = text_of("id");
  std::string own_base;
  if (id != nullptr && (reference == nullptr || !old_draft_ || &json == &root_)) {
    const size_t hash = std::min(id->text.find('#'), id->text.size());
    own_base = join_uri(outer_base, std::string_view(id->text).substr(0, hash));
    named_.try_emplace(hash + 1 < id->text.size() ? own_base + id->text.substr(hash) : own_base,
                       &json);
    if (&json == &root_) named_.try_emplace(own_base, &json);
  }
  const std::string& base = own_base.empty() ? outer_base : own_base;
  const Json* anchor = text_of("$anchor");
  if (id != nullptr || anchor != nullptr || reference != nullptr) steps_.spend(base.size());
  if (anchor != nullptr) named_.try_emplace(base + "#" + anchor->text, &json);
  if (reference != nullptr) bases_[reference] = base;
  for (const Json& item : json.items) index(item, base);
}

const Json* SchemaDocument::resolve(const Json& schema, const Json& reference) const {
  if (reference.type != Json::kString) reject(schema, "$ref", "it must be a string");
  const std::string_view text = reference.text;
  const size_t hash = std::min(text.find('#'), text.size());
  const std::string uri = join_uri(bases_.at(&reference), text.substr(0, hash));
  steps_.spend((uri.size() + text.size()) / 4);
  const auto resource = named_.find(uri);
  if (resource == named_.end()) return nullptr;
  const std::string fragment = decode_percent(text.substr(std::min(hash + 1, text.size())));
  const Json* target = nullptr;
  if (fragment.empty() || fragment[0] == '/') {
    target = follow_pointer(resource->second, fragment);
    if (target == nullptr && hash == 0)
      target = follow_pointer(&root_, fragment);  // many real schemas have wrong ids
  } else if (const auto anchor = named_.find(uri + "#" + fragment); anchor != named_.end()) {
    target = anchor->second;
  }
  if (target == nullptr)
    reject(schema, "$ref", fmt::format("there is nothing at '{}'", printable(text)));
  return target;
}

const SchemaDocument::Pattern& SchemaDocument::pattern(const Json& schema, std::string_view keyword,
                                                       std::string_view text,
                                                       RegexDialect dialect) {
  steps_.spend(1 + text.size() / 16);
  if (const auto found = patterns_.find({text, dialect}); found != patterns_.end())
    return found->second;
  Pattern result;
  try {
    result.language = compile_regex(text, dialect, steps_);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kBadInput) {
      reject(schema, keyword, fmt::format("'{}' is malformed: {}", printable(text), error.what()));
    }
    if (steps_.is_spent()) fail(error.code(), "{}: {}", place(schema, keyword), error.what());
    result.unsupported = error.what();
  }
  return patterns_[{text, dialect}] = std::move(result);
}

const Automaton* SchemaDocument::format(std::string_view name) {
  static const std::map<std::string_view, std::string> patterns = format_patterns();
  static std::map<std::string_view, Automaton> compiled;
  static std::mutex mutex;
  const auto found = patterns.find(name);
  if (found == patterns.end()) return nullptr;
  const std::lock_guard lock(mutex);
  if (!compiled.contains(found->first)) {
    StepBudget steps;
    compiled[found->first] = compile_regex("^(" + found->second + ")$", RegexDialect::kBoth, steps);
  }
  return &compiled[found->first];
}

// Json::serial is in post-order, so the path to `schema` goes through the first child whose serial
// is not below the schema's.
std::string SchemaDocument::place(const Json& schema, std::string_view keyword) const {
  std::string path = "#";
  for (const Json* at = &root_; at != &schema && !at->items.empty();) {
    size_t i = 0;
    while (i + 1 < at->items.size() && at->items[i].serial < schema.serial) ++i;
    path += "/" + (at->type == Json::kObject ? printable(at->keys[i], 60) : std::to_string(i));
    at = &at->items[i];
  }
  return keyword.empty() ? "the schema at " + path
                         : fmt::format("'{}' at {}", printable(keyword), path);
}

void SchemaDocument::reject(const Json& schema, std::string_view keyword,
                            std::string_view what) const {
  fail(ErrorCode::kBadInput, "{}: {}", place(schema, keyword), what);
}

}  // namespace onebit::grammar
