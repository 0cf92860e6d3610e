#include <string.h>

#include "forgeguard.h"

#define MARK "PRIVATE:"

const char fg_about[] = "{\"name\": \"my-plugin\", \"version\": \"0.1.0\","
                        " \"description\": \"Keeps lines that start with " MARK " from the model\","
                        " \"needs\": [\"conversation\"], \"triggers\": [{\"text\": \"" MARK "\"}]}";

void fg_prepare(const char *input, fg_turn turn) {
  const char *message = fg_json_item(fg_messages(turn), 0);
  for (size_t index = 0; message; message = fg_json_next(message), index++) {
    char *rest = fg_json_text(fg_json_member(message, "text"));
    if (!strstr(rest, MARK)) continue;
    char *kept = strdup(rest), *end = kept;
    size_t count = 0;
    for (char *line; (line = strsep(&rest, "\n"));) {
      if (strncmp(line, MARK, strlen(MARK))) end = stpcpy(count++ ? stpcpy(end, "\n") : end, line);
    }
    fg_edit("replace-message", fg_format("{\"index\": %zu, \"text\": %s}", index, fg_json_quote(kept, end - kept)));
  }
}
