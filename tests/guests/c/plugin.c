#include <stdlib.h>
#include <string.h>

#include "forgeguard.h"

const char fg_about[] =
    "{\"name\": \"probe\", \"needs\": [\"write\", \"net\", \"run\", \"session\", \"catalog\", \"mcp\","
    " \"tools\", \"conversation\"], \"markers\": [{\"anywhere\": \"@probe\"}],"
    " \"phase\": \"repair\", \"runs-on\": \"replies\"}";

const fg_tool fg_tools[] = {{"probe", "", "{}"}, {"reach", "", "{}"}, {0}};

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

#define TRY(call) \
  if (!(call)) return (fg_output) { copied(error), true }

static char *decoded(bindings_list_u8_t bytes) { return strndup((char *)bytes.ptr, bytes.len); }

static fg_output shown(forge_plugin_process_report_t report) {
  return (fg_output){fg_format("%d %s", report.exit_code.val, copied(report.stdout_))};
}

static fg_output reach(const char *deed, const char *given) {
  bindings_string_t text = lent(given), error, answer;
  bindings_list_u8_t bytes;
  forge_plugin_process_report_t report;
  if (!strcmp(deed, "read")) {
    TRY(forge_plugin_files_read_file(&text, &bytes, &error));
    return (fg_output){decoded(bytes)};
  }
  if (!strcmp(deed, "list")) {
    bindings_list_string_t names;
    TRY(forge_plugin_files_list_folder(&text, &names, &error));
    return (fg_output){names.len == 2 ? fg_format("%s %s", copied(names.ptr[0]), copied(names.ptr[1])) : ""};
  }
  if (!strcmp(deed, "read-many")) {
    bindings_list_string_t names = {(bindings_string_t[]){lent("a.txt"), lent(".env")}, 2};
    bindings_list_option_list_u8_t found;
    TRY(forge_plugin_files_read_files(&text, &names, &found, &error));
    return (fg_output){fg_format("%zu %s", found.ptr[0].val.len, found.ptr[1].is_some ? "some" : "none")};
  }
  if (!strcmp(deed, "move")) {
    TRY(forge_plugin_files_read_file(&text, &bytes, &error));
    forge_plugin_files_change_t both[] = {{lent("data/moved.txt"), {true, bytes}, {true, text}}, {text}};
    TRY(forge_plugin_files_change_files(&(forge_plugin_files_list_change_t){both, 2}, &error));
    return (fg_output){"Moved."};
  }
  if (!strcmp(deed, "post")) {
    bindings_tuple2_string_string_t header = {lent("x-probe"), lent("1")};
    forge_plugin_http_request_t request = {lent("POST"), text, {&header, 1}, {(uint8_t *)"å", 2}};
    forge_plugin_http_response_t response;
    TRY(forge_plugin_http_send(&request, &response, &error));
    return (fg_output){fg_format("%d %s", response.status, decoded(response.body))};
  }
  if (!strcmp(deed, "run")) {
    TRY(forge_plugin_process_run(&(forge_plugin_process_command_t){text, lent(""), lent("")}, 20000, &report, &error));
    return shown(report);
  }
  if (!strcmp(deed, "converse")) {
    uint32_t started;
    TRY(forge_plugin_process_start(&(forge_plugin_process_command_t){lent("head -n 1"), lent(""), lent("")}, &started, &error));
    TRY(forge_plugin_process_write(started, &text, &error));
    TRY(forge_plugin_process_read(started, 20000, &report, &error));
    return shown(report);
  }
  if (!strcmp(deed, "keep")) {
    bindings_string_t key = lent("key");
    TRY(forge_plugin_state_put(&key, &(bindings_list_u8_t){text.ptr, text.len}, &error));
    char *kept = forge_plugin_state_take(&key, &bytes) ? decoded(bytes) : "";
    return (fg_output){fg_format("%s %s", kept, forge_plugin_state_take(&key, &bytes) ? "some" : "none")};
  }
  if (!strcmp(deed, "call")) {
    bindings_string_t name = lent("Read"), arguments = lent(fg_format("{\"file_path\": \"%s\"}", given));
    forge_plugin_tools_output_t output;
    TRY(forge_plugin_tools_call(&name, &arguments, &output, &error));
    return (fg_output){copied(output.content), output.is_error};
  }
  if (!strcmp(deed, "plan")) {
    bindings_string_t plan = lent(fg_format("{\"plan\": [{\"step\": \"%s\", \"status\": \"pending\"}]}", given));
    bindings_option_u64_t tokens;
    TRY(forge_plugin_session_update_plan(&plan, &error) && forge_plugin_session_tokens_remaining(&tokens, &error));
    return (fg_output){tokens.is_some ? "some" : "none"};
  }
  if (!strcmp(deed, "ask")) {
    bindings_string_t questions = lent(fg_format("[{\"header\": \"Drink\", \"question\": \"%s\"}]", given));
    bindings_option_list_string_t answers;
    TRY(forge_plugin_session_ask(&questions, NULL, &answers, &error));
    return (fg_output){"Answered."};
  }
  if (!strcmp(deed, "catalog")) {
    TRY(forge_plugin_catalog_installable(&answer, &error));
    return (fg_output){fg_json_text(fg_json_member(fg_json_item(copied(answer), 0), "id"))};
  }
  bindings_string_t uri = lent("a:b");
  TRY(forge_plugin_mcp_read_resource(&text, &uri, &answer, &error));
  return (fg_output){copied(answer)};
}

fg_output fg_run(fg_call call, fg_turn turn) {
  const char *deed = fg_json_text(fg_json_member(call.arguments, "deed"));
  if (!strcmp(call.name, "reach")) return reach(deed, fg_json_text(fg_json_member(call.arguments, "text")));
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
