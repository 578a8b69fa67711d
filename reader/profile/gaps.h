/* What a trace does not show, in sentences: nothing that was missed is left to be guessed. */
#pragma once

#include "reader/profile/profile.h"

/* Each gap is one warning to `to`. With `event` NULL, those of all events; the first event
 * also gets those of markers that have no stacks, and so no report of their own. */
void profile_tell_gaps(const struct profile *profile, const struct trace_event *event,
		       const struct listener *to);
/* The same for one event, as an array. */
void profile_write_gap_list(const struct profile *profile, const struct trace_event *event,
			    struct json *json, const char *key);
/* As members of an object that is open: the figures, and that array. */
void profile_write_gaps(const struct profile *profile, const struct trace_event *event,
			struct json *json);
/* Those members, with what the event is. `whole` is the cost that passed the filter. */
void profile_write_event(const struct profile *profile, const struct trace_event *event,
			 struct cost whole, struct json *json);
/* The clock that should cover the CPU time and is the event or a part of it, or NULL. */
const struct trace_event *event_clock(const struct trace *trace, const struct trace_event *event);
/* Only those of the time off the CPU, for a summary of it that follows another event's report. */
void trace_tell_waiting_gaps(const struct trace *trace, const struct listener *to);
/* What a picture needs besides the gaps: names that may be wrong, and the filter. */
void profile_tell_doubts(const struct profile *profile, const struct listener *to);
