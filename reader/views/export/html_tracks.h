/* What the timeline shows of each marker: its hits, spans or readings, up to a budget. */
#pragma once

#include "reader/profile/profile.h"
#include "reader/trace/marks/render.h"

struct tracks {
	struct profile *profile;
	uint64_t duration;
	size_t budget;		      /* of hits, and of spans, for each track */
	VEC(struct marker_track) all; /* by event, as the summaries are */
	struct renderers renderers;
	struct open_spans open;
	struct buffer text;
};

/* The tracks need freeing whatever the result, which is false when out of memory. */
bool tracks_init(struct tracks *tracks, struct profile *profile, uint64_t duration);
/* Marks come in order. `time` counts from the trace's start, and `thread` is the page's. */
bool tracks_add(struct tracks *tracks, const struct mark *mark, uint64_t time, uint32_t thread,
		struct error *err);
/* Writes the member `tracks`, and tells what was thinned out. False when out of memory. */
bool tracks_write(struct tracks *tracks, struct json *json, const struct listener *to);
void tracks_free(struct tracks *tracks);
