#pragma once

// Reads the request fields that Chat Completions, Responses and Messages share besides their
// history: tools, output formats, and the extra fields of llama-server and vLLM.
// Every function throws ApiError or Error for a request that cannot be served.

#include <functional>
#include <string>
#include <string_view>

#include "server/api/dialect.h"

namespace onebit::server {

// The text of a message's content, which is a string or an array of parts.
std::string read_content(const Field& content);

// Reads a function tool. `schema_key` is the member that holds the JSON schema of its arguments.
Tool read_tool(const Field& definition, const char* schema_key);

// Adds the warning for a tool that only its provider can run, such as a web search.
void skip_hosted_tool(const Field& definition, Warnings& warnings);

// OpenAI's custom tools take free text. The model sees one as a function of one string, `input`.
Tool read_custom_tool(const Field& definition, Warnings& warnings);
std::string custom_tool_arguments(const Field& input);
std::string custom_tool_input(const std::string& arguments);

// Reads OpenAI's tool_choice and parallel_tool_calls. Call it once `conversation.tools` is filled.
// `name_of` returns the tool's name from an object in tool_choice that refers to a tool.
void read_tool_choice(const Field& body, const std::function<std::string(const Field&)>& name_of,
                      Conversation& conversation);

// Reads an output format in OpenAI's form, with the schema beside `type` or under `json_schema`.
OutputFormat read_format(const Field& format);
// Reads `response_format`, or llama-server's `json_schema` or `grammar`. Only one may be given.
OutputFormat read_output(const Field& body);

// Reads the fields that llama-server and vLLM add: template variables, documents, and the control
// of reasoning.
void read_extras(const Field& body, Conversation& conversation);

// Whether reasoning is returned apart from the content under this --reasoning-format.
bool splits_reasoning(std::string_view format, bool stream);

}  // namespace onebit::server
