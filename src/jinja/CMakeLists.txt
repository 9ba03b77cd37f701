onebit_library(jinja
  SOURCES budget.cpp builtins.cpp evaluator.cpp expression_parser.cpp filters.cpp format.cpp lexer.cpp loop.cpp
    operators.cpp parser.cpp print.cpp resolver.cpp sequence_filters.cpp string_methods.cpp template.cpp tests.cpp
    text.cpp value.cpp
  USES onebit_base nlohmann_json::nlohmann_json
  PRIVATE PkgConfig::UTF8PROC)
onebit_test(jinja USES onebit_jinja)
onebit_fuzzer(jinja USES onebit_jinja)
