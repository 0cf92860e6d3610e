#include <string.h>

#include "forgeguard.h"

const char fg_about[] =
    "{\"name\": \"my-plugin\", \"version\": \"0.1.0\","
    " \"description\": \"Drops lines that repeat the one before\"}";

fg_output fg_filter(fg_call call, fg_output output, fg_turn turn) {
  char *rest = strdup(output.content), *kept = strdup(rest), *end = kept;
  for (char *line, *previous = NULL; (line = strsep(&rest, "\n")); previous = line) {
    if (previous && !strcmp(line, previous)) continue;
    end = stpcpy(previous ? stpcpy(end, "\n") : end, line);
  }
  output.content = kept;
  return output;
}
