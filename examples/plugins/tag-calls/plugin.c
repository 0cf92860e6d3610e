// Reads calls whose tags are the names of the tool and its parameters, as editors' agents such as
// Cline ask for them:
//
//     <read_file>
//     <path>src/main.c</path>
//     </read_file>
//
// Values are passed on as strings, and the bundled repair gives them the types of their schema.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "forgeguard.h"

#define NAME_SIGNS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-."

const char fg_about[] =
    "{\"name\": \"tag-calls\", \"version\": \"0.1.0\","
    " \"description\": \"Reads <TOOL><PARAMETER>value</PARAMETER></TOOL>\","
    " \"markers\": [{\"after-tool-name\": \">\"}]}";

static const char *skip_blanks(const char *at) { return at + strspn(at, " \t\r\n"); }

static bool starts_with(const char *text, const char *start) {
  return !strncmp(text, start, strlen(start));
}

// The name in the opening tag that stands here, if one does.
static char *tag_at(const char *at) {
  size_t length = *at == '<' ? strspn(at + 1, NAME_SIGNS) : 0;
  return length && at[length + 1] == '>' ? strndup(at + 1, length) : NULL;
}

// A closing tag ends a value only if the call's end or another opening tag follows. A value never
// runs past the call's end or a second opening, or it would swallow the next call.
static const char *value_end(const char *value, const char *key, const char *tool) {
  const char *closer = fg_format("</%s>", key), *call_closer = fg_format("</%s>", tool);
  const char *call_opener = fg_format("<%s>", tool), *opener = fg_format("<%s>", key);
  int depth = 0;
  for (const char *end = value; (end = strchr(end, '<')); end++) {
    if (starts_with(end, call_closer) || starts_with(end, call_opener)) return NULL;
    depth += starts_with(end, opener);
    if (!starts_with(end, closer) || (depth && depth--)) continue;
    const char *next = skip_blanks(end + strlen(closer));
    if (starts_with(next, call_closer) || tag_at(next)) return end;
  }
  return NULL;
}

// Less the line break that sets it off from each tag.
static char *quote_value(const char *start, const char *end) {
  start += starts_with(start, "\r\n") ? 2 : *start == '\n';
  if (end > start && end[-1] == '\n') end -= 1 + (end - 1 > start && end[-2] == '\r');
  return fg_json_quote(start, end - start);
}

// Returns where the call ends, or null if it is not whole.
static const char *read_call(const char *start, const char *tool) {
  const char *closer = fg_format("</%s>", tool);
  const char *at = skip_blanks(start + strlen(tool) + 2), *separator = "";
  char *members;
  size_t size;
  FILE *written = open_memstream(&members, &size);
  for (const char *key; !starts_with(at, closer); separator = ", ") {
    if (!(key = tag_at(at))) return NULL;
    const char *value = at + strlen(key) + 2, *end = value_end(value, key, tool);
    if (!end) return NULL;
    fprintf(written, "%s\"%s\": %s", separator, key, quote_value(value, end));
    at = skip_blanks(end + strlen(key) + 3);
  }
  fclose(written);
  fg_found(start, at + strlen(closer), tool, fg_format("{%s}", members));
  return at + strlen(closer);
}

void fg_parse(const char *text, fg_turn turn) {
  for (const char *at = text; (at = strchr(at, '<'));) {
    const char *start = at++, *tool = tag_at(start);
    // A tag that no other follows is only being talked about.
    if (!tool || !fg_schema(turn, tool) || *skip_blanks(start + strlen(tool) + 2) != '<') continue;
    if ((at = read_call(start, tool))) continue;
    const char *advice = "Put each parameter in its own tags, and end the call with </%s>.";
    fg_attempt(start, start + strlen(start), "malformed-call", fg_format(advice, tool));
    return;
  }
}
