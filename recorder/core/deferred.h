/* What markers have set off, waiting for the samples of its time: a switch, a stack or a hit. */
#pragma once

#include "format/record.h"
#include "recorder/core/stack.h"

/* A hit of which it is not yet known whether a probe had switched the recording off. */
struct held_mark {
	struct thread_record thread;
	uint32_t event;
	const char *types;
	struct cursor body;
	uint32_t span; /* as a known_marker has it */
	bool is_end;
};

/* With neither a capture nor a mark it is a switch. Each has what it points to behind it. */
struct cue {
	uint64_t time;
	struct capture *capture;
	struct held_mark *mark;
	bool is_on;
	bool needs_on; /* or else it is dropped */
};

struct cues {
	VEC(struct cue) list;
	size_t taken;
	bool is_unsorted;
	struct map open_spans; /* by thread and name, as recorder/sources/marks/nesting.h follows
				  them */
};

/* These three are false when out of memory. */
bool cues_add_switch(struct cues *cues, uint64_t time, bool is_on);
bool cues_add_capture(struct cues *cues, const struct capture *capture, bool needs_on);
bool cues_add_mark(struct cues *cues, uint64_t time, const struct held_mark *mark, bool needs_on);
/* Takes the earliest, unless it is after `time`. Its capture and mark are the caller's to free. */
bool cues_take(struct cues *cues, uint64_t time, struct cue *cue);
/* Clears `is_kept` for the end of a span whose beginning may not have been. */
bool cues_follow_span(struct cues *cues, const struct held_mark *mark, bool *is_kept);
void cues_free(struct cues *cues);
