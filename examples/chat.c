// Chats with a model: each line of standard input is a turn.
//
//     cc chat.c $(pkg-config --cflags --libs onebit) -o chat
//     ./chat model.gguf

#include <onebit.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kMaxMessages = 1000, kLongestLine = 1 << 16 };

static void check(onebit_status status) {
  if (status == ONEBIT_OK) return;
  fprintf(stderr, "error: %s\n", onebit_last_error());
  exit(1);
}

static char* copy(const char* text, size_t size) {
  char* made = calloc(size + 1, 1);
  if (made == NULL) abort();
  return memcpy(made, text, size);
}

// The text callback. A failed write returns 1, which cancels the reply.
static int print(void* user, onebit_part part, const char* text, size_t size) {
  FILE* to = part == ONEBIT_REASONING ? stderr : user;
  return fwrite(text, 1, size, to) != size || fflush(to) != 0;
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fputs("usage: chat MODEL.gguf\n", stderr);
    return 2;
  }
  onebit_model* model = NULL;
  const onebit_load_options loading = {.size = sizeof loading, .most_context = 8192};
  check(onebit_load(argv[1], &loading, &model));

  onebit_options options;
  check(onebit_default_options(&options, sizeof options));
  options.temperature = 0;
  options.on_text = print;
  options.user = stdout;

  static onebit_message messages[kMaxMessages];
  static char line[kLongestLine];
  size_t count = 0;
  while (count < kMaxMessages && fgets(line, sizeof line, stdin) != NULL) {
    messages[count++] = (onebit_message){"user", copy(line, strcspn(line, "\r\n"))};
    onebit_result result = {.size = sizeof result};
    check(onebit_chat(model, messages, count, &options, &result));
    messages[count++] = (onebit_message){"assistant", copy(result.content, result.content_size)};
    putchar('\n');
  }

  while (count > 0) free((char*)messages[--count].content);
  onebit_close(model);
  return 0;
}
