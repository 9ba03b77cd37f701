// Jinja's filters on lists and dicts. Those that return a generator in Jinja2 return one here too,
// but compute its items eagerly.

#include <algorithm>

#include "jinja/builtins.h"
#include "jinja/operators.h"
#include "jinja/print.h"

namespace onebit::jinja {
namespace {

using Self = const Value&;
using Args = const Arguments&;

// Looks up an attribute path such as "function.name" or "calls.0" in `item`. With no path, it
// returns the item.
Value follow(Value item, const Value& path, const Value& fallback = {}) {
  if (!path.is_given()) return item;
  const auto step = [&](const Value& key) {
    item = get_item(item, key);
    if (item.is(Kind::kUndefined) && fallback.is_given()) item = fallback;
  };
  if (!path.is_string()) {
    step(path);
    return item;
  }
  const std::string_view text = path.bytes();
  for (size_t begin = 0, end = 0; begin <= text.size(); begin = end + 1) {
    end = std::min(find_text(text, ".", begin), text.size());
    const std::string_view part = text.substr(begin, end - begin);
    const bool is_index =
        !part.empty() && part.size() < 18 && part.find_first_not_of("0123456789") == kNotFound;
    step(is_index ? Value::integer(std::stoll(std::string(part))) : path.substring(begin, end));
  }
  return item;
}

Value folded(const Value& key, const Value& case_sensitive) {
  return key.is_string() && !is_true(case_sensitive) ? change_case(key, Case::kLower) : key;
}

// Sorts (key, item) pairs by key, and returns the items as a list.
Value sorted(Entries keyed, bool reverse) {
  std::ranges::stable_sort(keyed, [&](const auto& a, const auto& b) {
    return reverse ? sorts_before(b.first, a.first) : sorts_before(a.first, b.first);
  });
  Items items;
  items.reserve(keyed.size());
  for (auto& entry : keyed) items.push_back(std::move(entry.second));
  return Value::sequence(std::move(items));
}

Value sort(Self self, Args a) {
  Items paths;
  if (a[2].is_string()) {
    const std::string_view text = a[2].bytes();
    for (size_t begin = 0, end = 0; begin <= text.size(); begin = end + 1) {
      end = std::min(find_text(text, ",", begin), text.size());
      push(paths, a[2].substring(begin, end));
    }
  } else {
    paths.push_back(a[2]);
  }
  const Value all = iterate(self);
  Entries keyed;
  for (const Value& item : all.items()) {
    Items key;
    for (const Value& path : paths) key.push_back(folded(follow(item, path), a[1]));
    keyed.emplace_back(Value::sequence(std::move(key)), item);
  }
  return sorted(std::move(keyed), is_true(a[0]));
}

Value dictsort(Self self, Args a) {
  if (!self.is(Kind::kDict)) wrong_type("a dict", self);
  const std::string_view by = a[1].is(Kind::kMissing) ? "key" : a[1].bytes();
  if (by != "key" && by != "value") reject("dictsort sorts by 'key' or by 'value'");
  Entries keyed;
  for (const auto& [key, value] : self.entries()) {
    keyed.emplace_back(folded(by == "key" ? key : value, a[0]),
                       Value::sequence({key, value}, Kind::kTuple));
  }
  return sorted(std::move(keyed), is_true(a[2]));
}

Value unique(Self self, Args a) {
  const Value all = iterate(self);
  Entries seen;
  Items items;
  for (const Value& item : all.items()) {
    set_entry(seen, folded(follow(item, a[1]), a[0]), {});
    if (seen.size() > items.size()) items.push_back(item);
  }
  return Value::sequence(std::move(items), Kind::kGenerator);
}

template <Operator kBetter>
Value extreme(Self self, Args a) {
  const Value all = iterate(self);
  Value best = Value::undefined();
  Value best_key;
  for (const Value& item : all.items()) {
    Value key = folded(follow(item, a[1]), a[0]);
    if (best_key.is(Kind::kMissing) || compare(kBetter, key, best_key)) {
      best = item;
      best_key = std::move(key);
    }
  }
  return best;
}

Value sum(Self self, Args a) {
  Value total = a[1].is(Kind::kMissing) ? Value::integer(0) : a[1];
  if (total.is_string()) reject("sum cannot add strings; use join");
  const Value all = iterate(self);
  spend(all.items().size());
  for (const Value& item : all.items()) total = compute(Operator::kAdd, total, follow(item, a[0]));
  return total;
}

Value join(Self self, Args a) {
  const Value separator = a[0].is(Kind::kMissing) ? Value::string("") : to_string(a[0]);
  const Value all = iterate(self);
  spend(all.items().size());
  Text out;
  for (const Value& item : all.items()) {
    if (&item != all.items().data()) out.append(separator.text());
    append_str(out, follow(item, a[1]));
  }
  return Value::string(std::move(out));
}

Value first(Self self, Args) {
  if (self.is_string()) return get_item(self.with_markup(false), Value::integer(0));
  if (self.is(Kind::kGenerator)) {
    auto& generator = self.object<Sequence>();
    return generator.consumed < generator.items.size() ? generator.items[generator.consumed++]
                                                       : Value::undefined();
  }
  const Value all = iterate(self);
  return all.items().empty() ? Value::undefined() : all.items().front();
}

Value last(Self self, Args) {
  if (self.is_string()) return get_item(self, Value::integer(-1));
  if (self.is(Kind::kGenerator)) wrong_type("a list", self);
  const Value all = iterate(self);
  return all.items().empty() ? Value::undefined() : all.items().back();
}

Value reverse(Self self, Args) {
  if (self.is_string()) return get_slice(self, {}, {}, Value::integer(-1));
  const Value all = iterate(self);
  return Value::sequence({all.items().rbegin(), all.items().rend()},
                         self.is(Kind::kGenerator) ? Kind::kList : Kind::kGenerator);
}

Value items_filter(Self self, Args) {
  if (self.is(Kind::kUndefined)) return Value::sequence({}, Kind::kGenerator);
  if (!self.is(Kind::kDict)) wrong_type("a dict", self);
  return view_of(self, Kind::kGenerator);
}

Value batch(Self self, Args a) {
  if (a[0].as_integer() < 1) unsupported("a batch size below 1");
  const auto size = static_cast<uint64_t>(a[0].as_integer());
  const Value all = iterate(self);
  Items batches;
  Items row;
  for (const Value& item : all.items()) {
    if (row.size() == size) batches.push_back(Value::sequence(std::exchange(row, {})));
    row.push_back(item);
  }
  while (!row.empty() && a[1].is_given() && row.size() < size) push(row, a[1]);
  if (!row.empty()) batches.push_back(Value::sequence(std::move(row)));
  return Value::sequence(std::move(batches), Kind::kGenerator);
}

// For map and select: applies to `item` the filter or test named by argument `at`, passing it the
// later arguments.
Value call_named(const Value& item, Args a, size_t at, bool is_test) {
  const Builtin* builtin = is_test ? find_test(a[at].bytes()) : find_filter(a[at].bytes());
  if (builtin == nullptr) reject_unknown(is_test ? "test" : "filter", a[at].bytes());
  spend(4 + a.positional.size() + a.named.size());
  Arguments rest{{a.positional.begin() + static_cast<ptrdiff_t>(at) + 1, a.positional.end()},
                 a.named};
  return call_builtin(*builtin, item, rest);
}

Value map(Self self, Args a) {
  if (!is_true(self)) return Value::sequence({}, Kind::kGenerator);
  const Value* path =
      a.positional.empty() ? find_entry(a.named, Value::string("attribute")) : nullptr;
  const Value* fallback = find_entry(a.named, Value::string("default"));
  if (a.positional.empty() &&
      (path == nullptr || a.named.size() > (fallback != nullptr ? 2U : 1U))) {
    reject("map takes a filter's name, or 'attribute' and 'default'");
  }
  const Value all = iterate(self);
  const MemoryCharge charge(all.items().size() * sizeof(Value));
  Items items;
  items.reserve(all.items().size());
  for (const Value& item : all.items()) {
    items.push_back(path != nullptr ? follow(item, *path, fallback != nullptr ? *fallback : Value())
                                    : call_named(item, a, 0, false));
  }
  return Value::sequence(std::move(items), Kind::kGenerator);
}

template <bool kWanted, bool kByAttribute>
Value select(Self self, Args a) {
  if (!is_true(self)) return Value::sequence({}, Kind::kGenerator);
  if (kByAttribute && a.positional.empty())
    reject("selectattr and rejectattr need an attribute's name");
  const size_t at = kByAttribute ? 1 : 0;
  const Value all = iterate(self);
  spend(all.items().size());
  Items items;
  for (const Value& item : all.items()) {
    const Value tested = kByAttribute ? follow(item, a[0]) : item;
    if (is_true(a.positional.size() > at ? call_named(tested, a, at, true) : tested) == kWanted)
      items.push_back(item);
  }
  return Value::sequence(std::move(items), Kind::kGenerator);
}

Value length(Self self, Args) { return Value::unsigned_integer(length_of(self)); }

constexpr Builtin kFilters[] = {
    {"batch", "linecount fill_with", 1, batch},
    {"count", "", 0, length},
    {"dictsort", "case_sensitive by reverse", 0, dictsort},
    {"first", "", 0, first},
    {"items", "", 0, items_filter},
    {"join", "d attribute", 0, join},
    {"last", "", 0, last},
    {"length", "", 0, length},
    {"list", "", 0,
     [](Self s, Args) { return s.is(Kind::kList) ? s : Value::sequence(iterate(s).items()); }},
    {"map", "*", 0, map},
    {"max", "case_sensitive attribute", 0, extreme<Operator::kGreater>},
    {"min", "case_sensitive attribute", 0, extreme<Operator::kLess>},
    {"reject", "*", 0, select<false, false>},
    {"rejectattr", "*", 0, select<false, true>},
    {"reverse", "", 0, reverse},
    {"select", "*", 0, select<true, false>},
    {"selectattr", "*", 0, select<true, true>},
    {"sort", "reverse case_sensitive attribute", 0, sort},
    {"sum", "attribute start", 0, sum},
    {"unique", "case_sensitive attribute", 0, unique},
    {"groupby"},
    {"random"},
    {"slice"},
};

}  // namespace

const Builtin* find_sequence_filter(std::string_view name) { return find_builtin(kFilters, name); }

}  // namespace onebit::jinja
