#include "dso/symbolize/workspace.h"

#include <stdarg.h>
#include <stdio.h>

void workspace_warn(struct workspace *work, enum trouble trouble, const char *format, ...)
{
	struct error what;
	va_list args;

	/* Once memory has run out, a file that seems damaged may be sound. */
	if (work->out_of_memory || !work->listener || (work->troubles_told & 1U << trouble))
		return;
	work->troubles_told |= 1U << trouble;
	va_start(args, format);
	vsnprintf(what.text, sizeof(what.text), format, args);
	va_end(args);
	tell_warning(work->listener, "%s: %s", work->files.label, what.text);
}

int workspace_next_candidate(struct workspace *work, const struct dwarf_link *wanted,
			     unsigned *attempt)
{
	if (!work->files.open_linked)
		return -1;
	return work->files.open_linked(work->files.context, wanted, (*attempt)++);
}
