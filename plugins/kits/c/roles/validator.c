#include <string.h>

#include "forgeguard.h"

const char fg_about[] =
    "{\"name\": \"my-plugin\", \"version\": \"0.1.0\","
    " \"description\": \"Refuses calls that are left unfinished\"}";

void fg_validate(const char *text, fg_call *calls, size_t count, fg_turn turn) {
  for (fg_call *call = calls; call < calls + count; call++) {
    if (strstr(call->arguments, "TODO")) {
      fg_reject(call, "unfinished", "Replace TODO with the real value.");
    }
  }
}
