#include <stdlib.h>
#include <string.h>

#include "forgeguard.h"

const char fg_about[] =
    "{\"name\": \"probe\", \"needs\": [\"write\", \"conversation\"], \"markers\": [{\"anywhere\": \"@probe\"}],"
    " \"phase\": \"repair\", \"runs-on\": \"replies\"}";

const fg_tool fg_tools[] = {{"probe", "", "{}"}, {0}};

static bindings_string_t lent(const char *text) {
  return (bindings_string_t){(uint8_t *)text, strlen(text)};
}

static char *copied(bindings_string_t text) { return strndup((char *)text.ptr, text.len); }

void fg_parse(const char *text, fg_turn turn) {
  fg_attempt(strstr(text, "@probe"), text + strlen(text), "probe", "Not like that.");
}

void fg_validate(const char *text, fg_call *calls, size_t count, fg_turn turn) {
  if (!strcmp(text, "Doubt me.")) {
    const char *first = fg_json_item(fg_messages(turn), 0);
    fg_doubt(NULL, "probe",
             fg_format("%d %s %s", atoi(fg_json_member(first, "index")),
                       fg_json_text(fg_json_member(first, "source")), fg_json_text(fg_json_member(first, "text"))));
  }
  if (!count) return;
  const char *schema = fg_schema(turn, calls->name);
  if (!schema) {
    calls->name = "get_weather";
    return;
  }
  forge_plugin_types_call_t call = {.name = lent(calls->name), .arguments = lent(calls->arguments)};
  forge_plugin_host_list_problem_t problems;
  forge_plugin_host_method_turn_check(turn, &call, &problems);
  if (!problems.len) return;
  bindings_string_t history, facts, tool = lent("read_file");
  forge_plugin_host_method_turn_history(turn, NULL, &history);
  forge_plugin_host_method_turn_facts(turn, &facts);
  const char *past = fg_json_item(fg_json_member(fg_json_item(copied(history), 0), "calls"), 0);
  bool succeeded = forge_plugin_host_method_turn_has_succeeded(turn, &tool, NULL);
  fg_reject(calls, "probe",
            fg_format("%s %s %s %s %d %s",
                      fg_json_text(fg_json_item(fg_json_member(schema, "required"), 0)),
                      copied(problems.ptr->code), fg_json_text(fg_json_member(past, "name")),
                      succeeded ? "true" : "false", atoi(fg_json_member(copied(facts), "attempt")),
                      fg_json_text(fg_json_member(fg_settings(), "tone"))));
}

fg_output fg_run(fg_call call, fg_turn turn) {
  const char *deed = fg_json_text(fg_json_member(call.arguments, "deed"));
  bindings_string_t text = lent(fg_json_text(fg_json_member(call.arguments, "text"))), error;
  const char *escaped = fg_json_text("\"\\u00e5\\u26f5\\ud83c\\udf26\\ud83c\\/\"");
  if (!strcmp(deed, "crash") || strcmp(escaped, "å⛵🌦\uFFFD/")) __builtin_trap();
  if (!strcmp(deed, "secrets")) {
    bindings_list_tuple2_u32_u32_t found;
    forge_plugin_host_find_secrets(&text, &found);
    return (fg_output){fg_format("%u", found.ptr->f1 - found.ptr->f0)};
  }
  bindings_string_t path = lent(deed);
  bindings_list_u8_t content = {text.ptr, text.len};
  if (forge_plugin_files_replace_file(&path, &content, &error)) return (fg_output){"Saved."};
  return (fg_output){copied(error), true};
}
