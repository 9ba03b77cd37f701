onebit_library(chat
  SOURCES builtin_templates.cpp call_reader.cpp chat_format.cpp chat_template.cpp conversation.cpp
          image_markers.cpp json_call_reader.cpp markup.cpp prompt_writer.cpp reply_grammar.cpp reply_parser.cpp tracer.cpp
          turns.cpp
  USES onebit_sampling nlohmann_json::nlohmann_json
  PRIVATE onebit_grammar onebit_jinja)
onebit_test(chat USES onebit_chat)
onebit_test_tool(template_driver USES onebit_chat onebit_jinja)
onebit_test_tool(chat_driver USES onebit_chat onebit_grammar)
