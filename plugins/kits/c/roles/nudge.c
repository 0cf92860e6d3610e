#include <string.h>

#include "forgeguard.h"

const char fg_about[] =
    "{\"name\": \"my-plugin\", \"version\": \"0.1.0\","
    " \"description\": \"Asks for a retry in few words\"}";

const char *fg_render(const char *kind, const char *data, fg_turn turn) {
  const char *problems = fg_json_member(data, "problems"), *problem;
  if (strcmp(kind, "retry") || !fg_json_item(problems, 0)) return NULL;
  const char *text = "Fix this and try again:";
  for (size_t index = 0; (problem = fg_json_item(problems, index)); index++) {
    text = fg_format("%s\n%s", text, fg_json_text(fg_json_member(problem, "message")));
  }
  return text;
}
