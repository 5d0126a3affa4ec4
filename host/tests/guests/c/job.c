// Counts lines by file, unless its first argument says otherwise.

#include "glue.h"

#include <stdlib.h>
#include <string.h>

static bool is(bytes text, const char *word) {
  return text.len >= strlen(word) && !memcmp(text.data, word, strlen(word));
}

__attribute__((noinline)) static void crash(void) { abort(); }

void map(bytes line) {
  if (is(line, "boom") && is(argument(0), "fail_in_map")) {
    fail("cannot handle %.4s", line.data);
  } else if (is(line, "boom") && is(argument(0), "abort")) {
    crash();
  }
  emit(is(argument(0), "line_feed") ? (bytes){"a\nb", 3} : input_path(), 1);
}

value reduce(value a, value b) { return a + b; }
