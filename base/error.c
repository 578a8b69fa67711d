#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

#define ELLIPSIS "..."
/* For a prefix, however long its cause is. The cause then loses its start. */
#define LEAST_ROOM 128

/*
 * Sets the text to FORMAT, followed by ": " and CAUSE unless that is empty. If both do not fit, it
 * is what stands before the cause that is shortened: a long path must not push out the reason.
 */
PRINTF(3, 0)
static void compose(struct error *err, const char *cause, const char *format, va_list args)
{
	int saved = errno;
	struct error composed;
	size_t tail = *cause ? strlen(": ") + strlen(cause) : 0;
	size_t room = sizeof(composed.text) - MIN(tail, sizeof(composed.text) - LEAST_ROOM);
	size_t len;

	if ((size_t)vsnprintf(composed.text, room, format, args) >= room)
		memcpy(composed.text + room - sizeof(ELLIPSIS), ELLIPSIS, sizeof(ELLIPSIS));
	len = strlen(composed.text);
	if (tail)
		snprintf(composed.text + len, sizeof(composed.text) - len, ": %s",
			 cause + (tail - MIN(tail, sizeof(composed.text) - len - 1)));
	composed.is_memory = cause == err->text && err->is_memory;
	*err = composed;
	errno = saved;
}

void error_set(struct error *err, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	compose(err, "", format, args);
	va_end(args);
}

void error_set_errno(struct error *err, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	compose(err, strerror(errno), format, args);
	va_end(args);
}

void error_set_memory(struct error *err)
{
	error_set(err, "out of memory");
	err->is_memory = true;
}

void error_prefix(struct error *err, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	compose(err, err->text, format, args);
	va_end(args);
}

const struct listener silent_listener;

void listener_tell(listener_callback *hear, void *context, const char *format, ...)
{
	char start[KIB], *whole;
	va_list args, again;

	if (!hear)
		return;
	/* With no memory left, most are still heard whole, and the rest in part. */
	va_start(args, format);
	va_copy(again, args);
	if ((size_t)vsnprintf(start, sizeof(start), format, args) < sizeof(start) ||
	    vasprintf(&whole, format, again) < 0)
		whole = NULL;
	va_end(again);
	va_end(args);
	hear(context, whole ?: start);
	free(whole);
}

void tell_progress_done(const struct listener *listener)
{
	if (listener->progress)
		listener->progress(listener->context, NULL);
}
