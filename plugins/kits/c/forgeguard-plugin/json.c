#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "forgeguard.h"

static const char *skip_blanks(const char *at) { return at + strspn(at, " \t\r\n"); }

// Past a key or a value, and the colon or comma after it.
static const char *skip(const char *at) {
  for (int depth = 0; *at && (depth > 0 || !strchr(":,]}", *at)); at++) {
    depth += (*at == '[' || *at == '{') - (*at == ']' || *at == '}');
    if (*at != '"') continue;
    for (at++; *at != '"'; at += 1 + (*at == '\\' && at[1])) {
      if (!*at) return NULL;
    }
  }
  return *at == ':' || *at == ',' ? skip_blanks(at + 1) : NULL;
}

static const char *enter(const char *value, const char brackets[2]) {
  if (!value || *(value = skip_blanks(value)) != brackets[0]) return NULL;
  value = skip_blanks(value + 1);
  return *value == brackets[1] ? NULL : value;
}

const char *fg_json_member(const char *object, const char *key) {
  for (const char *at = enter(object, "{}"); at;) {
    char *name = fg_json_text(at);
    bool is_wanted = name && !strcmp(name, key);
    free(name);
    at = skip(at);
    if (is_wanted || !at) return at;
    at = skip(at);
  }
  return NULL;
}

const char *fg_json_item(const char *array, size_t index) {
  const char *at = enter(array, "[]");
  while (at && index--) at = skip(at);
  return at;
}

const char *fg_json_next(const char *item) { return item ? skip(item) : NULL; }

static unsigned long read_hex(const char *at) {
  char digits[5] = {0};
  return strtoul(strncpy(digits, at, 4), NULL, 16);
}

static char *write_utf8(char *to, unsigned long point) {
  int more = (point > 0x7f) + (point > 0x7ff) + (point > 0xffff);
  *to++ = (char)(more ? 0xff80 >> more | point >> 6 * more : point);
  while (more--) *to++ = (char)(0x80 | (point >> 6 * more & 0x3f));
  return to;
}

char *fg_json_text(const char *string) {
  if (!string || *(string = skip_blanks(string)) != '"') return NULL;
  const char *end = ++string;
  for (; *end != '"'; end += 1 + (*end == '\\' && end[1])) {
    if (!*end) return NULL;
  }
  char *text = calloc(end - string + 1, 1), *to = text;
  for (const char *at = string; at < end; at++) {
    if (*at != '\\') {
      *to++ = *at;
    } else if (*++at != 'u') {
      const char *names = "bfnrt", *name = strchr(names, *at);
      *to++ = name ? "\b\f\n\r\t"[name - names] : *at;
    } else if (end - at > 4) {
      unsigned long point = read_hex(at + 1);
      at += 4;
      if (point >> 10 == 0x36 && end - at > 6 && !strncmp(at + 1, "\\u", 2) &&
          read_hex(at + 3) >> 10 == 0x37) {
        point = 0x10000 + ((point & 0x3ff) << 10 | (read_hex(at + 3) & 0x3ff));
        at += 6;
      }
      to = write_utf8(to, point >> 11 == 0x1b ? 0xfffd : point ? point : 0x1a);
    }
  }
  return text;
}

char *fg_json_quote(const char *text, size_t length) {
  char *json = malloc(6 * length + 3), *to = json;
  *to++ = '"';
  for (const unsigned char *at = (const unsigned char *)text; length--; at++) {
    if (*at < 0x20 || *at == '"' || *at == '\\') {
      to += sprintf(to, "\\u%04x", *at);
    } else {
      *to++ = (char)*at;
    }
  }
  strcpy(to, "\"");
  return json;
}
