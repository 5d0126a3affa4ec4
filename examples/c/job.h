#pragma once

#include <stdio.h>

// Any number or struct. It is copied as bytes, so it must hold no pointers.
typedef long long value;

// Writes a key's final value, as `snprintf` does.
static inline int format(char *text, size_t size, value total) {
  return snprintf(text, size, "%lld", total);
}
