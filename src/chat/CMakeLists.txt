onebit_library(chat SOURCES chat_template.cpp USES onebit_text nlohmann_json::nlohmann_json PRIVATE onebit_jinja)
onebit_test(chat USES onebit_chat)
onebit_test_tool(template_driver USES onebit_chat onebit_jinja)
