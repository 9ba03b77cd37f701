onebit_library(jinja
  SOURCES budget.cpp builtins.cpp builtins/filters.cpp builtins/sequence_filters.cpp builtins/string_methods.cpp
    builtins/tests.cpp evaluator.cpp expression_parser.cpp format.cpp lexer.cpp loop.cpp operators.cpp parser.cpp
    print.cpp resolver.cpp template.cpp text.cpp value.cpp
  USES onebit_base nlohmann_json::nlohmann_json
  PRIVATE PkgConfig::UTF8PROC)
onebit_test(jinja USES onebit_jinja)
onebit_fuzzer(jinja USES onebit_jinja)
