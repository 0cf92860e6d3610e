// Write forgeguard plugins in C: define `fg_about`, and the functions of your roles.
//
// Every call runs in a fresh instance, so nothing needs to be freed. Strings are UTF-8, and a NUL
// in one arrives as the character 0x1A. All of `plugin.wit` is in "bindings.h", under longer names,
// and for a tool so is `capabilities.wit`.

#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "bindings.h"

// A request by the model to run a tool. Its arguments may not be JSON yet.
typedef struct {
  const char *id, *name, *arguments;
} fg_call;

typedef struct {
  const char *content;
  bool is_error;
} fg_output;

// `parameters` is the JSON Schema of the arguments.
typedef struct {
  const char *name, *description, *parameters;
} fg_tool;

// The request being served, for the `forge_plugin_host_method_turn_*` functions.
typedef forge_plugin_host_borrow_turn_t fg_turn;

// A JSON object, whose keys `plugin.wit` lists under `about`.
extern const char fg_about[];

// Preparer. It reports each edit by its kind and its JSON object, which `plugin.wit` lists with the
// keys of `input`.
void fg_prepare(const char *input, fg_turn turn);
void fg_edit(const char *kind, const char *object);

// Parser. It reads a finished reply, and reports each stretch by two pointers into `text`.
void fg_parse(const char *text, fg_turn turn);
void fg_found(const char *start, const char *end, const char *name, const char *arguments);
void fg_attempt(const char *start, const char *end, const char *code, const char *message);

// Validator. It accepts by not rejecting. In the repair phase it may point a call's name and
// arguments elsewhere. With a null `call` the problem is the whole reply's.
void fg_validate(const char *text, fg_call *calls, size_t count, fg_turn turn);
void fg_reject(const fg_call *call, const char *code, const char *message);
// The same as a doubt. It costs one retry, and the reply is delivered if the model insists.
void fg_doubt(const fg_call *call, const char *code, const char *message);

// Nudge. Null leaves it to the next one.
const char *fg_render(const char *kind, const char *data, fg_turn turn);

// Tool. The list ends with `{0}`.
extern const fg_tool fg_tools[];
fg_output fg_run(fg_call call, fg_turn turn);

// Filter. A change to the content takes away the result's `structured` copy.
fg_output fg_filter(fg_call call, fg_output output, fg_turn turn);

// The table `[plugins.NAME.settings]`, as JSON.
const char *fg_settings(void);

// The JSON Schema of the offered tool with this name, or null.
const char *fg_schema(fg_turn turn, const char *name);

// The conversation, as a JSON array. It ends the call with a fault unless `fg_about` has the need
// `conversation`.
const char *fg_messages(fg_turn turn);

// Like `sprintf`, into a new string.
__attribute__((format(printf, 1, 2))) char *fg_format(const char *format, ...);

// These step through valid JSON, such as the host's. Each takes a pointer to a value, and gives
// null if that is null or holds no such thing.
const char *fg_json_member(const char *object, const char *key);
const char *fg_json_item(const char *array, size_t index);
const char *fg_json_next(const char *item);
char *fg_json_text(const char *string);

// `length` bytes of `text` as a JSON string.
char *fg_json_quote(const char *text, size_t length);

// Without this, the functions of a role that is not exported would be left out in silence.
#define FG_UNLISTED _Pragma("GCC error \"add this function's role to `roles` in plugin.toml\"")
#if defined(FG_BUILD) && !defined(FG_PREPARER)
#define fg_prepare FG_UNLISTED fg_prepare
#endif
#if defined(FG_BUILD) && !defined(FG_PARSER)
#define fg_parse FG_UNLISTED fg_parse
#endif
#if defined(FG_BUILD) && !defined(FG_VALIDATOR)
#define fg_validate FG_UNLISTED fg_validate
#endif
#if defined(FG_BUILD) && !defined(FG_NUDGE)
#define fg_render FG_UNLISTED fg_render
#endif
#if defined(FG_BUILD) && !defined(FG_TOOL)
#define fg_run FG_UNLISTED fg_run
#endif
#if defined(FG_BUILD) && !defined(FG_FILTER)
#define fg_filter FG_UNLISTED fg_filter
#endif
