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

/* Where a library sends what the user should hear although the work goes on. */
struct listener {
	/* Either may be NULL, and either may be called from any thread. */
	void (*warning)(void *context, const char *text);
	/* Replaces the progress text before it; NULL when the work is over. */
	void (*progress)(void *context, const char *text);
	void *context;
	/* For what is of interest, and nothing to worry about. May be NULL too. */
	void (*note)(void *context, const char *text);
	/* For the rest: which run is next, and how work ended that has no caller to return to. */
	void (*message)(void *context, const char *text);
};

void tell_warning(const struct listener *listener, const char *format, ...) PRINTF(2, 3);
void tell_note(const struct listener *listener, const char *format, ...) PRINTF(2, 3);
void tell_message(const struct listener *listener, const char *format, ...) PRINTF(2, 3);
void tell_progress(const struct listener *listener, const char *format, ...) PRINTF(2, 3);
void tell_progress_done(const struct listener *listener);
