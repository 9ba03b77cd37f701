#pragma once

// Request parsing shared by the conversation APIs: Chat Completions, Responses and Messages.
// Every function throws ApiError or Error for a request that cannot be served.

#include <functional>
#include <string>
#include <string_view>

#include "server/api/dialect.h"

namespace onebit::server {

// A string, or an array of text parts.
std::string read_content(const Field& content);
[[noreturn]] void refuse_part(const Field& part);
void add_line(std::string& text, const std::string& line);

// A tool's result. The model is told of an image in it, since an agent could not take back a result
// that was refused.
std::string read_result(const Field& content, Warnings& warnings);

Role read_role(const Field& role);
Tool read_tool(const Field& definition, const char* schema_key);

// OpenAI's tool_choice and parallel_tool_calls, once the tools have been read. `name_of` reads a
// reference to a tool.
void read_tool_choice(const Field& body, const std::function<std::string(const Field&)>& name_of,
                      Conversation& conversation);

// OpenAI's {"type": ...}, with the schema beside the type or under "json_schema".
OutputFormat read_format(const Field& format);
// response_format, or llama-server's json_schema or grammar.
OutputFormat read_output(const Field& body);

// What every dialect of conversations takes from llama-server: template variables, and the control
// of reasoning.
void read_extras(const Field& body, Conversation& conversation);

// Whether reasoning is kept apart from the content, under this value of llama-server's
// --reasoning-format.
bool splits_reasoning(std::string_view format, bool stream);

// The prompt, however long.
PreparedChat prepare(const Conversation& conversation, const Service& service);
// Makes the task that of answering the conversation.
void set_conversation(const Conversation& conversation, const Service& service, Task& task,
                      Warnings& warnings);

}  // namespace onebit::server
