#include "chat/builtin_templates.h"

#include <algorithm>
#include <cctype>
#include <cstdint>
#include <utility>

#include "base/fail.h"
#include "base/log.h"
#include "grammar/json.h"

namespace onebit {
namespace {

// A built-in chat template. Each message is written as the pattern of its role, in which '@' stands
// for its content, '~' for its content without the white space around it, and '$' for its role. An
// empty pattern falls back on `user`.
struct Builtin {
  std::string_view name;
  std::string_view system;
  std::string_view user;
  std::string_view assistant;
  std::string_view generation_prompt;
  std::string_view start;  // before the first message
  // For formats such as Llama 2's, where system and user text share one "[INST] ... [/INST]": the
  // text that opens the next one after an assistant's message. `start` opens the first.
  std::string_view reopen;
  std::string_view tool;
  std::string_view no_system;  // follows `start` if the first message is not the system's
  std::string_view between;    // before each message but the first
};

// The system pattern of a format that has no system role. It drops the text, so PromptWriter joins
// that to the user's message.
constexpr std::string_view kNoRole = "\n";

// A format that writes the messages of every role alike.
constexpr Builtin uniform(std::string_view name, std::string_view message,
                          std::string_view generation_prompt, std::string_view start = "") {
  return {name, "", message, "", generation_prompt, start};
}

constexpr Builtin llama2(std::string_view name, std::string_view system, std::string_view reopen) {
  return {name, system, "@ [/INST]", "@</s>", "", "[INST] ", reopen};
}

constexpr Builtin bailing(std::string_view name, std::string_view generation_prompt) {
  return {.name = name,
          .system = "<role>SYSTEM</role>@",
          .user = "<role>HUMAN</role>@",
          .assistant = "<role>ASSISTANT</role>@",
          .generation_prompt = generation_prompt,
          .tool = "<role>TOOL</role>@"};
}

constexpr Builtin exaone(std::string_view name) {
  return {name,
          "[|system|]~[|endofturn|]\n",
          "[|user|]~\n",
          "[|assistant|]~[|endofturn|]\n",
          "[|assistant|]",
          "",
          "",
          name == "exaone4" ? "[|tool|]~[|endofturn|]\n" : ""};
}

constexpr Builtin granite(std::string_view name) {
  return uniform(name, "<|start_of_role|>$<|end_of_role|>@<|end_of_text|>\n",
                 "<|start_of_role|>assistant<|end_of_role|>");
}

constexpr Builtin hunyuan_vision(std::string_view name) {
  return {name, "@<｜hy_place▁holder▁no▁3｜>", "@<｜hy_User｜>", "@<｜hy_Assistant｜>",
          "",   "<｜hy_begin▁of▁sentence｜>"};
}

constexpr std::string_view kLlama2System = "<<SYS>>\n@\n<</SYS>>\n\n";

constexpr Builtin kBuiltins[] = {
    bailing("bailing", "<role>ASSISTANT</role>"),
    bailing("bailing-think", "<role>ASSISTANT</role><think>"),
    {.name = "bailing2",
     .system = "<role>SYSTEM</role>@<|role_end|>",
     .user = "<role>HUMAN</role>@<|role_end|>",
     .assistant = "<role>ASSISTANT</role>@<|role_end|>",
     .generation_prompt = "<role>ASSISTANT</role>",
     .tool = "<role>TOOL</role>@<|role_end|>",
     .no_system = "<role>SYSTEM</role>detailed thinking off<|role_end|>"},
    uniform("chatglm3", "<|$|>\n @", "<|assistant|>", "[gMASK]sop"),
    uniform("chatglm4", "<|$|>\n@", "<|assistant|>\n", "[gMASK]<sop>"),
    uniform("chatml", "<|im_start|>$\n@<|im_end|>\n", "<|im_start|>assistant\n"),
    {"command-r", "<|START_OF_TURN_TOKEN|><|SYSTEM_TOKEN|>~<|END_OF_TURN_TOKEN|>",
     "<|START_OF_TURN_TOKEN|><|USER_TOKEN|>~<|END_OF_TURN_TOKEN|>",
     "<|START_OF_TURN_TOKEN|><|CHATBOT_TOKEN|>~<|END_OF_TURN_TOKEN|>",
     "<|START_OF_TURN_TOKEN|><|CHATBOT_TOKEN|>"},
    {"deepseek", "@", "### Instruction:\n@\n", "### Response:\n@\n<|EOT|>\n", "### Response:\n"},
    uniform("deepseek-ocr", "@", ""),
    {"deepseek2", "@\n\n", "User: @\n\n", "Assistant: @<｜end▁of▁sentence｜>", "Assistant:"},
    {"deepseek3", "@\n\n", "<｜User｜>@", "<｜Assistant｜>@<｜end▁of▁sentence｜>",
     "<｜Assistant｜>"},
    uniform("exaone-moe", "<|$|>\n~<|endofturn|>\n", "<|assistant|>\n"),
    exaone("exaone3"),
    exaone("exaone4"),
    uniform("falcon3", "<|$|>\n@\n", "<|assistant|>\n"),
    {"gemma", kNoRole, "<start_of_turn>user\n~<end_of_turn>\n",
     "<start_of_turn>model\n~<end_of_turn>\n", "<start_of_turn>model\n"},
    {"gigachat", "@<|message_sep|>",
     "user<|role_sep|>@<|message_sep|>available functions<|role_sep|>[]<|message_sep|>",
     "assistant<|role_sep|>@<|message_sep|>", "assistant<|role_sep|>", "<s>"},
    uniform("glmedge", "<|$|>\n@", "<|assistant|>"),
    {"gpt-oss", "", "<|start|>$<|message|>@<|end|>", "<|start|>assistant<|message|>@<|return|>",
     "<|start|>assistant"},
    granite("granite"),
    granite("granite-4.0"),
    granite("granite-4.1"),
    {"grok-2", "System: ~<|separator|>\n\n", "Human: ~<|separator|>\n\n",
     "Assistant: @<|separator|>\n\n", "Assistant:"},
    {"hunyuan-dense", "@<｜hy_place▁holder▁no▁3｜>", "<｜hy_User｜>@<｜hy_Assistant｜>",
     "<｜hy_Assistant｜>@<｜hy_place▁holder▁no▁2｜>"},
    {"hunyuan-moe", "<|startoftext|>@<|extra_4|>", "<|startoftext|>@<|extra_0|>", "@<|eos|>"},
    hunyuan_vision("hunyuan-ocr"),
    hunyuan_vision("hunyuan-vl"),
    {.name = "kimi-k2",
     .user = "<|im_$|>$<|im_middle|>@<|im_end|>",
     .generation_prompt = "<|im_assistant|>assistant<|im_middle|>",
     .tool = "<|im_system|>tool<|im_middle|>@<|im_end|>"},
    llama2("llama2", "@\n", "[INST] "),
    llama2("llama2-sys", kLlama2System, "[INST] "),
    llama2("llama2-sys-bos", kLlama2System, "<s>[INST] "),
    {"llama2-sys-strip", "<<SYS>>\n~\n<</SYS>>\n\n", "~ [/INST]", "~</s>", "", "[INST] ",
     "[INST] "},
    uniform("llama3", "<|start_header_id|>$<|end_header_id|>\n\n~<|eot_id|>",
            "<|start_header_id|>assistant<|end_header_id|>\n\n"),
    uniform("llama4", "<|header_start|>$<|header_end|>\n\n~<|eot|>",
            "<|header_start|>assistant<|header_end|>\n\n"),
    uniform("megrez", "<|role_start|>$<|role_end|>@<|turn_end|>",
            "<|role_start|>assistant<|role_end|>"),
    {"minicpm", "~", "<用户>~<AI>", "~"},
    {"mistral-v1", "@\n\n", "@ [/INST]", " @</s>", "", " [INST] ", " [INST] "},
    {"mistral-v3", "@\n\n", "@[/INST]", " ~</s>", "", "[INST] ", "[INST] "},
    {"mistral-v3-tekken", "@\n\n", "@[/INST]", "@</s>", "", "[INST]", "[INST]"},
    {"mistral-v7", "[SYSTEM_PROMPT] @[/SYSTEM_PROMPT]", "[INST] @[/INST]", " @</s>"},
    {"mistral-v7-tekken", "[SYSTEM_PROMPT]@[/SYSTEM_PROMPT]", "[INST]@[/INST]", "@</s>"},
    {.name = "monarch",
     .user = "$\n@</s>\n",
     .generation_prompt = "<s>assistant\n",
     .between = "<s>"},
    {"openchat", "@<|end_of_turn|>", "GPT4 Correct User: @<|end_of_turn|>",
     "GPT4 Correct Assistant: @<|end_of_turn|>", "GPT4 Correct Assistant:"},
    {"orion", kNoRole, "Human: @\n\nAssistant: </s>", "@</s>"},
    {.name = "pangu-embedded",
     .system = "[unused9]系统：@[unused10]",
     .user = "[unused9]用户：@[unused10]",
     .assistant = "[unused9]助手：@[unused10]",
     .generation_prompt = "[unused9]助手：",
     .tool = "[unused9]工具：@[unused10]",
     .no_system = "[unused9]系统：[unused10]"},
    uniform("phi3", "<|$|>\n@<|end|>\n", "<|assistant|>\n"),
    uniform("phi4", "<|im_start|>$<|im_sep|>@<|im_end|>", "<|im_start|>assistant<|im_sep|>"),
    {"rwkv-world", "System: ~\n\n", "User: ~\n\n", "Assistant: ~\n\n", "Assistant:"},
    {"seed_oss", "", "<seed:bos>$\n@<seed:eos>", "<seed:bos>assistant\n~<seed:eos>",
     "<seed:bos>assistant\n"},
    {"smolvlm", "@\n\n", "User: @<end_of_utterance>\n", "Assistant: @<end_of_utterance>\n",
     "Assistant:", "<|im_start|>"},
    uniform("solar-open", "<|begin|>$<|content|>@<|end|>", "<|begin|>assistant"),
    {"vicuna", "@\n\n", "USER: @\n", "ASSISTANT: @</s>\n", "ASSISTANT:"},
    {"vicuna-orca", "SYSTEM: @\n", "USER: @\n", "ASSISTANT: @</s>\n", "ASSISTANT:"},
    {"yandex", kNoRole, " Пользователь: @\n\n", " Ассистент: @\n\n", " Ассистент:[SEP]"},
    uniform("zephyr", "<|$|>\n@<|endoftext|>\n", "<|assistant|>\n"),
};

// Returns a Jinja statement that prints `pattern`, with '@', '~' and '$' expanded. A role can be
// part of a control token, so a known `role` is written as the template's own text.
std::string print(std::string_view pattern, std::string_view role = "") {
  std::string statement = "{{ \"";
  for (const char byte : grammar::escape_json(pattern)) {
    if (byte == '@' || byte == '~') {
      statement += byte == '~' ? "\" + message.content | trim + \"" : "\" + message.content + \"";
    } else if (byte == '$') {
      statement += role.empty() ? "\" + message.role + \"" : role;
    } else {
      statement += byte;
    }
  }
  return statement + "\" }}";
}

std::string source_of(const Builtin& builtin) {
  std::string source =
      print(builtin.start) + "{% if not messages or messages[0].role != 'system' %}" +
      print(builtin.no_system) + "{% endif %}{% for message in messages %}" +
      "{% if not loop.first %}" + print(builtin.between) +
      "{% if loop.previtem.role == 'assistant' %}" + print(builtin.reopen) +
      "{% endif %}{% endif %}{% if message.role == 'user' %}" + print(builtin.user, "user");
  for (const auto& [role, pattern] :
       {std::pair("system", builtin.system), std::pair("assistant", builtin.assistant),
        std::pair("tool", builtin.tool)}) {
    source += fmt::format("{{% elif message.role == '{}' %}}{}", role,
                          print(pattern.empty() ? builtin.user : pattern, role));
  }
  return source + "{% else %}" + print(builtin.user) +
         "{% endif %}{% endfor %}{% if add_generation_prompt %}" +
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
