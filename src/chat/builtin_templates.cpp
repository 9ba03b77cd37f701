#include "chat/builtin_templates.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdint>

#include "base/fail.h"
#include "base/log.h"
#include "grammar/json.h"

namespace onebit {
namespace {

// A built-in chat template. Each message is written as the pattern of its role, in which '@' stands
// for its content and '$' for its role. An empty pattern falls back on `user`.
struct Builtin {
  std::string_view name;
  std::string_view system;
  std::string_view user;
  std::string_view assistant;
  std::string_view generation_prompt;
  bool trims = false;
  std::string_view start;  // before the first message
  // For formats such as Llama 2's, where system and user text share one "[INST] ... [/INST]": the
  // text that opens the next one after an assistant's message. `start` opens the first.
  std::string_view reopen;
};

constexpr Builtin llama2(std::string_view name, std::string_view system, std::string_view reopen,
                         bool trims = false) {
  return {name, system, "@ [/INST]", "@</s>", "", trims, "[INST] ", reopen};
}

constexpr std::string_view kLlama2System = "<<SYS>>\n@\n<</SYS>>\n\n";

// Gemma has no system role, so its system pattern drops the text and PromptWriter joins that to the
// user's message.
constexpr std::array kBuiltins = {
    Builtin{"chatglm4", "", "<|$|>\n@", "", "<|assistant|>\n", false, "[gMASK]<sop>"},
    Builtin{"chatml", "", "<|im_start|>$\n@<|im_end|>\n", "", "<|im_start|>assistant\n"},
    Builtin{"command-r", "<|START_OF_TURN_TOKEN|><|SYSTEM_TOKEN|>@<|END_OF_TURN_TOKEN|>",
            "<|START_OF_TURN_TOKEN|><|USER_TOKEN|>@<|END_OF_TURN_TOKEN|>",
            "<|START_OF_TURN_TOKEN|><|CHATBOT_TOKEN|>@<|END_OF_TURN_TOKEN|>",
            "<|START_OF_TURN_TOKEN|><|CHATBOT_TOKEN|>", true},
    Builtin{"deepseek", "@", "### Instruction:\n@\n", "### Response:\n@\n<|EOT|>\n",
            "### Response:\n"},
    Builtin{"deepseek2", "@\n\n", "User: @\n\n", "Assistant: @<｜end▁of▁sentence｜>", "Assistant:"},
    Builtin{"deepseek3", "@\n\n", "<｜User｜>@", "<｜Assistant｜>@<｜end▁of▁sentence｜>",
            "<｜Assistant｜>"},
    Builtin{"falcon3", "", "<|$|>\n@\n", "", "<|assistant|>\n"},
    Builtin{"gemma", "\n", "<start_of_turn>user\n@<end_of_turn>\n",
            "<start_of_turn>model\n@<end_of_turn>\n", "<start_of_turn>model\n", true},
    Builtin{"glmedge", "", "<|$|>\n@", "", "<|assistant|>"},
    Builtin{"granite", "", "<|start_of_role|>$<|end_of_role|>@<|end_of_text|>\n", "",
            "<|start_of_role|>assistant<|end_of_role|>"},
    llama2("llama2", "@\n", "[INST] "),
    llama2("llama2-sys", kLlama2System, "[INST] "),
    llama2("llama2-sys-bos", kLlama2System, "<s>[INST] "),
    llama2("llama2-sys-strip", kLlama2System, "[INST] ", true),
    Builtin{"llama3", "", "<|start_header_id|>$<|end_header_id|>\n\n@<|eot_id|>", "",
            "<|start_header_id|>assistant<|end_header_id|>\n\n", true},
    Builtin{"llama4", "", "<|header_start|>$<|header_end|>\n\n@<|eot|>", "",
            "<|header_start|>assistant<|header_end|>\n\n", true},
    Builtin{"minicpm", "@", "<用户>@<AI>", "@", "", true},
    Builtin{"mistral-v1", "@\n\n", "@ [/INST]", " @</s>", "", false, " [INST] ", " [INST] "},
    Builtin{"mistral-v3", "@\n\n", "@[/INST]", " @</s>", "", false, "[INST] ", "[INST] "},
    Builtin{"mistral-v3-tekken", "@\n\n", "@[/INST]", "@</s>", "", false, "[INST]", "[INST]"},
    Builtin{"mistral-v7", "[SYSTEM_PROMPT] @[/SYSTEM_PROMPT]", "[INST] @[/INST]", " @</s>"},
    Builtin{"mistral-v7-tekken", "[SYSTEM_PROMPT]@[/SYSTEM_PROMPT]", "[INST]@[/INST]", "@</s>"},
    Builtin{"openchat", "@<|end_of_turn|>", "GPT4 Correct User: @<|end_of_turn|>",
            "GPT4 Correct Assistant: @<|end_of_turn|>", "GPT4 Correct Assistant:"},
    Builtin{"phi3", "", "<|$|>\n@<|end|>\n", "", "<|assistant|>\n"},
    Builtin{"phi4", "", "<|im_start|>$<|im_sep|>@<|im_end|>", "",
            "<|im_start|>assistant<|im_sep|>"},
    Builtin{"vicuna", "@\n\n", "USER: @\n", "ASSISTANT: @</s>\n", "ASSISTANT:"},
    Builtin{"vicuna-orca", "SYSTEM: @\n", "USER: @\n", "ASSISTANT: @</s>\n", "ASSISTANT:"},
    Builtin{"zephyr", "", "<|$|>\n@<|endoftext|>\n", "", "<|assistant|>\n"},
};

// Returns a Jinja statement that prints `pattern`, with '@' and '$' expanded.
std::string print(std::string_view pattern, bool trims = false) {
  std::string statement = "{{ \"";
  for (const char byte : grammar::escape_json(pattern)) {
    if (byte == '@') {
      statement += trims ? "\" + message.content | trim + \"" : "\" + message.content + \"";
    } else if (byte == '$') {
      statement += "\" + message.role + \"";
    } else {
      statement += byte;
    }
  }
  return statement + "\" }}";
}

std::string source_of(const Builtin& builtin) {
  const auto message = [&](std::string_view pattern) {
    return print(pattern.empty() ? builtin.user : pattern, builtin.trims);
  };
  return print(builtin.start) + "{% for message in messages %}" +
         "{% if not loop.first and loop.previtem.role == 'assistant' %}" + print(builtin.reopen) +
         "{% endif %}{% if message.role == 'system' %}" + message(builtin.system) +
         "{% elif message.role == 'assistant' %}" + message(builtin.assistant) + "{% else %}" +
         message(builtin.user) + "{% endif %}{% endfor %}{% if add_generation_prompt %}" +
         print(builtin.generation_prompt) + "{% endif %}";
}

}  // namespace

std::string resolve_template(std::string_view given) {
  const bool is_name = !given.empty() && std::ranges::all_of(given, [](uint8_t c) {
    return std::isalnum(c) != 0 || c == '.' || c == '-' || c == '_';
  });
  if (!is_name) return std::string(given);
  std::string names;
  for (const Builtin& builtin : kBuiltins) {
    if (builtin.name == given) return source_of(builtin);
    names.append(names.empty() ? "" : ", ").append(builtin.name);
  }
  fail(ErrorCode::kUsage,
       "there is no built-in chat template '{}'. Give its Jinja source, or a file with "
       "--chat-template-file, or one of: {}",
       printable(given), names);
}

}  // namespace onebit
