#include <string.h>

#include "forgeguard.h"

const char fg_about[] =
    "{\"name\": \"my-plugin\", \"version\": \"0.1.0\","
    " \"description\": \"Reads `@run TOOL {arguments}` lines\","
    " \"markers\": [{\"line-start\": \"@run \"}]}";

void fg_parse(const char *text, fg_turn turn) {
  for (const char *line = text, *end; *line; line = end + (*end == '\n')) {
    end = line + strcspn(line, "\n");
    if (strncmp(line, "@run ", 5)) continue;
    const char *name = line + 5, *blank = memchr(name, ' ', end - name);
    if (blank) fg_found(line, end, strndup(name, blank - name), strndup(blank + 1, end - blank - 1));
  }
}
