onebit_library(eval
  SOURCES choice.cpp csv.cpp needle.cpp perplexity.cpp questions.cpp
  USES onebit_engine)
