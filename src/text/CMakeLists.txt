onebit_library(text
  SOURCES corrections.cpp json_encoders.cpp json_pipeline.cpp merger.cpp pre_tokenizer.cpp pre_tokenizer_table.cpp
          sampler.cpp special_tokens.cpp text_stream.cpp tokenizer.cpp tokenizer_json.cpp unigram.cpp utf8.cpp
          vocabulary.cpp word_piece.cpp
  USES onebit_formats
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::PCRE2 PkgConfig::UTF8PROC)
onebit_test(text USES onebit_text)
onebit_test_tool(tokenizer_driver USES onebit_text nlohmann_json::nlohmann_json)
