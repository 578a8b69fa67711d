/*
 * Errors and warnings. Libraries never print or exit: a function that can fail returns false or
 * NULL and leaves a sentence in a struct error, to which each caller may prefix what it was doing,
 * giving "old.dat: chunk 7 at byte 4096: checksum mismatch".
 */
#pragma once

#include "base/util.h"

struct error {
	char text[1024];
	bool is_memory; /* it ran out, which says nothing about the input */
};

void error_set(struct error *err, const char *format, ...) PRINTF(2, 3);
/* As error_set, followed by ": " and the text of errno, which is preserved. */
void error_set_errno(struct error *err, const char *format, ...) PRINTF(2, 3);
void error_set_memory(struct error *err);
void error_prefix(struct error *err, const char *format, ...) PRINTF(2, 3);

/* For `return fail(...)`. These are macros so that the compiler sees that they are false. */
#define fail(err, ...) (error_set(err, __VA_ARGS__), false)
#define fail_errno(err, ...) (error_set_errno(err, __VA_ARGS__), false)
#define fail_within(err, ...) (error_prefix(err, __VA_ARGS__), false)
#define fail_memory(err) (error_set_memory(err), false)

typedef void listener_callback(void *context, const char *text);

/*
 * Where a library sends what the user should hear although the work goes on. Any callback may be
 * NULL, and any may be called from any thread.
 */
struct listener {
	listener_callback *warning;
	listener_callback *note; /* of interest, and nothing to worry about */
	/* For the rest: which run is next, and how work ended that has no caller to return to. */
	listener_callback *message;
	listener_callback *progress; /* replaces the text before it; NULL when the work is over */
	void *context;
};

/* For work whose warnings were given before, as by the naming, or will be given later. */
extern const struct listener silent_listener;

void listener_tell(listener_callback *hear, void *context, const char *format, ...) PRINTF(3, 4);
#define tell_warning(to, ...) listener_tell((to)->warning, (to)->context, __VA_ARGS__)
#define tell_note(to, ...) listener_tell((to)->note, (to)->context, __VA_ARGS__)
#define tell_message(to, ...) listener_tell((to)->message, (to)->context, __VA_ARGS__)
#define tell_progress(to, ...) listener_tell((to)->progress, (to)->context, __VA_ARGS__)
void tell_progress_done(const struct listener *listener);
