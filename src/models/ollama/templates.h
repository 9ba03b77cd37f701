#pragma once

// Chat templates for blobs that hold none, because Ollama writes their prompts in Go. For messages
// of text they give the prompts of the makers' templates. Tools take the generic format.

namespace onebit::models::blob_templates {

constexpr const char* kGemma3 = R"({{- bos_token }}
{%- set pending = namespace(system='') %}
{%- for m in messages %}
  {%- if m.role == 'system' %}
    {%- set pending.system = pending.system + m.content + '\n\n' %}
  {%- else %}
    {{- '<start_of_turn>' + ('model' if m.role == 'assistant' else 'user') + '\n' }}
    {{- pending.system + m.content | trim + '<end_of_turn>\n' }}
    {%- set pending.system = '' %}
  {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<start_of_turn>model\n' }}{% endif %})";

// It follows a line that sets `closes_thought`.
constexpr const char* kGemma4 = R"({{- bos_token }}
{%- if enable_thinking and messages[0].role != 'system' %}
  {{- '<|turn>system\n<|think|>\n<turn|>\n' }}
{%- endif %}
{%- for m in messages %}
  {{- '<|turn>' + ('model' if m.role == 'assistant' else m.role) + '\n' }}
  {%- if enable_thinking and loop.first and m.role == 'system' %}{{ '<|think|>\n' }}{% endif %}
  {{- (m.content.split('<channel|>')[-1] if m.role == 'assistant' else m.content) | trim }}
  {{- '<turn|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
  {{- '<|turn>model\n' }}
  {%- if closes_thought and not enable_thinking %}{{ '<|channel>thought\n<channel|>' }}{% endif %}
{%- endif %})";

constexpr const char* kMistral3 = R"({{- bos_token }}
{%- for m in messages %}
  {%- if m.role == 'system' %}{{ '[SYSTEM_PROMPT]' + m.content + '[/SYSTEM_PROMPT]' }}
  {%- elif m.role == 'assistant' %}{{ m.content + eos_token }}
  {%- else %}{{ '[INST]' + m.content + '[/INST]' }}
  {%- endif %}
{%- endfor %})";

constexpr const char* kGlm = R"({{- '[gMASK]<sop>' }}
{%- for m in messages %}
  {%- if m.role == 'assistant' %}
    {{- '<|assistant|></think>' + m.content.split('</think>')[-1] | trim }}
  {%- else %}
    {{- ('<|system|>' if m.role == 'system' else '<|user|>') + m.content }}
  {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}
  {{- '<|assistant|>' + ('<think>' if enable_thinking | default(true) else '</think>') }}
{%- endif %})";

constexpr const char* kLfm2 = R"({{- bos_token }}
{%- for m in messages %}
  {%- set has_thought = m.role == 'assistant' and '</think>' in m.content %}
  {{- '<|im_start|>' + m.role + '\n' }}
  {{- m.content.split('</think>')[-1] | trim if has_thought else m.content }}
  {{- '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %})";

}  // namespace onebit::models::blob_templates
