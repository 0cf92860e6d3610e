#include <string.h>

#include "forgeguard.h"

const char fg_about[] =
    "{\"name\": \"my-plugin\", \"version\": \"0.1.0\","
    " \"description\": \"Counts words\"}";

const fg_tool fg_tools[] = {
    {"count_words", "Count the words of a text.",
     "{\"type\": \"object\", \"required\": [\"text\"], \"properties\":"
     " {\"text\": {\"type\": \"string\", \"description\": \"The text to count in\"}}}"},
    {0},
};

fg_output fg_run(fg_call call, fg_turn turn) {
  char *text = fg_json_text(fg_json_member(call.arguments, "text"));
  int count = 0;
  for (char *word = strtok(text, " \t\r\n"); word; word = strtok(NULL, " \t\r\n")) count++;
  if (!count) return (fg_output){.content = "The text has no words.", .is_error = true};
  return (fg_output){.content = fg_format("%d", count)};
}
