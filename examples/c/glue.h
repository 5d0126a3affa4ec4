#pragma once

#include "job.h"

#include <stdbool.h>
#include <stddef.h>

// Not followed by a zero, and valid only during the call that is given it.
typedef struct {
  const char *data;
  size_t len;
} bytes;

// What a job defines.

// Calls `emit` any number of times for a line, which has no line end.
void map(bytes line);
// Merges two values of a key, the earlier first. It must be associative.
value reduce(value a, value b);

// What it may call.

void emit(bytes key, value one);
// Fails the job, once the function has returned, with a message in the style of `printf`.
#define fail(...) fail_at(__func__, __FILE__, __LINE__, __VA_ARGS__)
__attribute__((format(printf, 4, 5))) void fail_at(const char *function, const char *file, int line,
                                                   const char *message, ...);
// The word with this index after `--`. Past the last, its `data` is NULL.
bytes argument(size_t index);
// The file that `map` is reading, as a path below its `--input`.
bytes input_path(void);
