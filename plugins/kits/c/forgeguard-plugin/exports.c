// The component's exports, which convert between the generated bindings and the SDK's values.

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "forgeguard.h"

typedef bindings_string_t string;

// Adds a zeroed item to a list of the bindings, and points to it.
#define PUSH(list)                                                          \
  ((list).ptr = realloc((list).ptr, ((list).len + 1) * sizeof *(list).ptr), \
   memset(&(list).ptr[(list).len++], 0, sizeof *(list).ptr))

static char *lift(string given) {
  char *text = calloc(given.len + 1, 1);
  for (size_t at = 0; at < given.len; at++) text[at] = given.ptr[at] ? given.ptr[at] : 0x1a;
  return text;
}

// A copy, since the bindings free what is returned.
static string lower(const char *text) { return (string){(uint8_t *)strdup(text), strlen(text)}; }

char *fg_format(const char *format, ...) {
  va_list arguments, again;
  va_start(arguments, format);
  va_copy(again, arguments);
  size_t size = vsnprintf(NULL, 0, format, arguments) + 1;
  char *text = malloc(size);
  vsnprintf(text, size, format, again);
  va_end(again);
  va_end(arguments);
  return text;
}

const char *fg_settings(void) {
  string json;
  forge_plugin_host_settings(&json);
  return lift(json);
}

const char *fg_schema(fg_turn turn, const char *name) {
  string wanted = lower(name);
  forge_plugin_host_tool_spec_t spec;
  return forge_plugin_host_method_turn_tool(turn, &wanted, &spec) ? lift(spec.parameters) : NULL;
}

const char *fg_messages(fg_turn turn) {
  string json, denial;
  if (forge_plugin_host_method_turn_messages(turn, NULL, &json, &denial)) return lift(json);
  fputs(lift(denial), stderr);
  abort();
}

bool exports_forge_plugin_about_describe(string *json, string *error) {
  *json = lower(fg_about);
  return true;
}

#if defined(FG_VALIDATOR) || defined(FG_TOOL) || defined(FG_FILTER)
static fg_call lift_call(const forge_plugin_types_call_t *call) {
  return (fg_call){lift(call->id), lift(call->name), lift(call->arguments)};
}
#endif

#ifdef FG_PREPARER
static FILE *edits;

void fg_edit(const char *kind, const char *object) {
  fprintf(edits, "%s{\"%s\": %s}", ftell(edits) ? "," : "", kind, object);
}

void exports_forge_plugin_preparer_prepare(string *input, fg_turn turn, string *list) {
  char *items;
  size_t size;
  edits = open_memstream(&items, &size);
  fg_prepare(lift(*input), turn);
  fclose(edits);
  *list = lower(fg_format("[%s]", items));
}
#endif

#ifdef FG_PARSER
static const char *reply;
static exports_forge_plugin_parser_parsed_t found;

static exports_forge_plugin_parser_span_t *add_span(const char *start, const char *end) {
  exports_forge_plugin_parser_span_t *span = PUSH(found.spans);
  span->start = span->anchor = start - reply;
  span->end = end - reply;
  return span;
}

void fg_found(const char *start, const char *end, const char *name, const char *arguments) {
  exports_forge_plugin_parser_span_t *span = add_span(start, end);
  span->kind = lower("call");
  forge_plugin_types_call_t *call = PUSH(span->calls);
  call->name = lower(name);
  call->arguments = lower(arguments);
}

void fg_attempt(const char *start, const char *end, const char *code, const char *message) {
  exports_forge_plugin_parser_span_t *span = add_span(start, end);
  span->kind = lower("attempt");
  span->problem.is_some = true;
  span->problem.val.code = lower(code);
  span->problem.val.message = lower(message);
}

void exports_forge_plugin_parser_parse(exports_forge_plugin_parser_input_t *input, fg_turn turn,
                                       exports_forge_plugin_parser_parsed_t *parsed) {
  reply = lift(input->text);
  if (input->complete) fg_parse(reply + input->start, turn);
  found.hold_from = input->start;
  *parsed = found;
}
#endif

#ifdef FG_VALIDATOR
static exports_forge_plugin_validator_verdict_t judged;

static void add_problem(const fg_call *call, const char *code, const char *message, bool is_advisory) {
  judged.tag = EXPORTS_FORGE_PLUGIN_VALIDATOR_VERDICT_REJECT;
  forge_plugin_types_problem_t *problem = PUSH(judged.val.reject);
  problem->code = lower(code);
  problem->message = lower(message);
  const char *blame = !call ? ""
                            : fg_format(", \"call\": %s, \"tool\": %s", fg_json_quote(call->id, strlen(call->id)),
                                        fg_json_quote(call->name, strlen(call->name)));
  problem->meta = lower(fg_format("{\"advisory\": %s%s}", is_advisory ? "true" : "false", blame));
}

void fg_reject(const fg_call *call, const char *code, const char *message) { add_problem(call, code, message, false); }

void fg_doubt(const fg_call *call, const char *code, const char *message) { add_problem(call, code, message, true); }

void exports_forge_plugin_validator_validate(string *text,
                                             exports_forge_plugin_validator_list_call_t *given,
                                             fg_turn turn,
                                             exports_forge_plugin_validator_verdict_t *verdict) {
  fg_call *calls = calloc(2 * given->len + 1, sizeof *calls), *before = calls + given->len;
  for (size_t at = 0; at < given->len; at++) calls[at] = before[at] = lift_call(&given->ptr[at]);
  fg_validate(lift(*text), calls, given->len, turn);
  bool is_rejected = judged.tag == EXPORTS_FORGE_PLUGIN_VALIDATOR_VERDICT_REJECT;
  for (size_t at = 0; at < given->len && !is_rejected; at++) {
    if (!memcmp(&calls[at], &before[at], sizeof *calls)) continue;
    given->ptr[at].name = lower(calls[at].name);
    given->ptr[at].arguments = lower(calls[at].arguments);
    judged.tag = EXPORTS_FORGE_PLUGIN_VALIDATOR_VERDICT_REWRITE;
    judged.val.rewrite = *given;
  }
  *verdict = judged;
}
#endif

#ifdef FG_NUDGE
bool exports_forge_plugin_nudge_render(string *kind, string *data, fg_turn turn, string *rendered) {
  const char *text = fg_render(lift(*kind), lift(*data), turn);
  if (text) *rendered = lower(text);
  return text;
}
#endif

#ifdef FG_TOOL
void exports_forge_plugin_tool_specs(exports_forge_plugin_tool_list_tool_spec_t *specs) {
  *specs = (exports_forge_plugin_tool_list_tool_spec_t){0};
  for (const fg_tool *tool = fg_tools; tool->name; tool++) {
    forge_plugin_types_tool_spec_t *spec = PUSH(*specs);
    spec->name = lower(tool->name);
    spec->description = lower(tool->description);
    spec->parameters = lower(tool->parameters);
  }
}

void exports_forge_plugin_tool_run(forge_plugin_types_call_t *call, fg_turn turn,
                                   forge_plugin_types_output_t *result) {
  fg_output output = fg_run(lift_call(call), turn);
  *result =
      (forge_plugin_types_output_t){.content = lower(output.content), .is_error = output.is_error};
}
#endif

#ifdef FG_FILTER
void exports_forge_plugin_filter_apply(forge_plugin_types_call_t *call,
                                       forge_plugin_types_output_t *given, fg_turn turn,
                                       forge_plugin_types_output_t *result) {
  fg_output output =
      fg_filter(lift_call(call), (fg_output){lift(given->content), given->is_error}, turn);
  *result = *given;
  result->is_error = output.is_error;
  if (!strcmp(output.content, lift(given->content))) return;
  result->content = lower(output.content);
  // It would still hold what the filter has taken out.
  result->structured.is_some = false;
}
#endif
