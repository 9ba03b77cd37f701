onebit_library(grammar
  SOURCES automaton.cpp builder.cpp gbnf.cpp json.cpp matcher.cpp numbers.cpp recognizer.cpp regex.cpp schema.cpp
          schema_document.cpp shape_exclusion.cpp shapes.cpp value_syntax.cpp
  USES onebit_sampling
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::UTF8PROC)
onebit_test(grammar USES onebit_grammar)
onebit_fuzzer(grammar USES onebit_grammar)
onebit_fuzzer(schema USES onebit_grammar)
