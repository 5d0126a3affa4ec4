// Counts words. job.h has the type of the values, and glue.c connects these functions to the grid.

#include "glue.h"

static bool is_space(char c) { return c == ' ' || c == '\t' || c == '\f' || c == '\r'; }

void map(bytes line) {
  for (size_t start = 0, end = 0; start < line.len; start = ++end) {
    while (end < line.len && !is_space(line.data[end])) {
      end++;
    }
    if (end > start) {
      emit((bytes){line.data + start, end - start}, 1);
    }
  }
}

value reduce(value a, value b) { return a + b; }
