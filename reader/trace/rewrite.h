/* Writes a loaded trace again, with all of it that could be read and none of its damage. */
#pragma once

#include "format/writer.h"
#include "reader/trace/trace.h"

/* Any member may be NULL. */
struct rewrite_hooks {
	void *context;
	void (*object)(void *context, const struct binary *binary, struct object_record *record);
	/* It may point the sample to another waker or lock, which must last until the next. */
	bool (*sample)(void *context, struct sample *sample, uint32_t segment, struct error *err);
	/* Before each flush. The trace's own symbols are copied only if this is NULL. */
	bool (*symbols)(void *context, struct writer *writer, struct error *err);
};

/* Gaps stay visible: the copy is whole as a file, and says what the original had lost. */
bool trace_rewrite(const struct trace *trace, int fd, const struct rewrite_hooks *hooks,
		   struct error *err);
