/* Prints the kernel's events that this user can record on this machine. */
#pragma once

#include "base/error.h"
#include "base/json.h"

enum event_class {
	CLASS_SOFTWARE,
	CLASS_HARDWARE,
	CLASS_TRACEPOINT,
	CLASS_COUNT,
};

extern const char *const class_names[CLASS_COUNT];

/* Those that match, as items of `json`, or as lines if that is NULL. It tells why any are missing.
 */
bool events_show(enum event_class class, const char *glob, struct json *json, struct error *err);
