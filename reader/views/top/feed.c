#include "reader/views/top/feed.h"

#include "reader/profile/binaries.h"
#include "reader/profile/gaps.h"
#include "reader/profile/interner.h"

/* Samples wait for a checkpoint, by which their symbols have come, or for so many if not. */
#define MOST_WAITS 25
#define MOST_NODES_HELD 500000

static bool gather(struct top_update *update, const struct profile *profile)
{
	static const struct sort_keys keys[] = {
		[GROUP_FUNCTION] = { .at = { SORT_SYMBOL }, .len = 1 },
		[GROUP_DSO] = { .at = { SORT_DSO }, .len = 1 },
		[GROUP_THREAD] = { .at = { SORT_COMM, SORT_PID, SORT_TID }, .len = 3 },
	};

	for (enum top_group group = 0; group < GROUP_COUNT; group++) {
		AUTO(grouping_free) struct grouping grouping = {};

		if (!grouping_make(&grouping, profile, &keys[group], &(struct selection){}) ||
		    !rows_gather(&update->rows[group], &grouping, update->event))
			return false;
	}
	return true;
}

static void add_note(void *notes, const char *text)
{
	buffer_bytes(notes, text, strlen(text) + 1);
}

static bool publish(struct top_feed *feed, bool has_ended)
{
	struct trace *trace = &feed->profile.trace;
	struct top_update update = { .event = trace->events.at,
				     .start = trace->runs.at[0].start,
				     .since = feed->since ?: feed->time,
				     .time = feed->time,
				     .has_ended = has_ended };
	bool was_finished = trace->decoded.finished, done;

	/* That a live trace is unfinished is no gap. */
	trace->decoded.finished |= !has_ended;
	profile_tell_gaps(&feed->profile, update.event,
			  &(struct listener){ .warning = add_note, .context = &update.notes });
	trace->decoded.finished = was_finished;
	done = !update.notes.failed && gather(&update, &feed->profile) &&
	       totals_publish(feed->totals, &update);
	for (enum top_group group = 0; group < GROUP_COUNT; group++)
		vec_free(&update.rows[group]);
	buffer_free(&update.notes);
	feed->since = 0;
	return done && interner_restart(&feed->profile);
}

static bool awaits_names(const struct trace *trace)
{
	vec_each (binary, &trace->binaries)
		if ((*binary)->dso && binary_awaits_names(*binary))
			return true;
	return false;
}

static bool release(struct top_feed *feed, bool has_ended, struct error *err)
{
	const struct trace *trace = &feed->profile.trace;

	if (!trace->events.len || !trace->events.at->record.name || !trace->runs.len)
		return true;
	if (!profile_resolve(&feed->profile, BINARIES_SAMPLED, err))
		return false;
	if (!awaits_names(trace))
		feed->waits = 0;
	else if (!has_ended && feed->waits++ < MOST_WAITS)
		return true;
	return symbol_cache_name(&feed->symbols, &feed->profile, NAMING_FUNCTIONS, err) &&
	       (publish(feed, has_ended) || fail_memory(err));
}

static bool take_chunk(void *context, const struct chunk_header *header, struct error *err)
{
	struct top_feed *feed = context;

	/* Those are for reading a file twice. */
	feed->profile.trace.chunk_starts.len = 0;
	feed->time = MAX(feed->time, header->span.last);
	return (header->type != CHUNK_CHECKPOINT && feed->profile.nodes.len < MOST_NODES_HELD) ||
	       release(feed, false, err);
}

static bool take_sample(void *context, const struct sample *sample, struct error *err)
{
	struct top_feed *feed = context;
	struct bucket bucket;

	feed->since = feed->since ?: sample->time;
	return profile_place_sample(&feed->profile, sample, &bucket, err) &&
	       (intern_cost(&feed->profile, &bucket) || fail_memory(err));
}

bool feed_run(struct top_feed *feed, const char *path, const struct read_options *options,
	      const struct listener *listener, struct error *err)
{
	struct visitor visitor = { .context = feed, .chunk = take_chunk, .sample = take_sample };

	/* Addresses outside of files are without number, and say nothing. */
	feed->symbols.functions.merges_unknown = true;
	if (!profile_load(&feed->profile, path, options, listener, err) ||
	    !trace_load(&feed->profile.trace, &visitor, err) || !release(feed, true, err))
		return false;
	profile_warn_of_binaries(&feed->profile);
	return true;
}

void feed_free(struct top_feed *feed)
{
	symbol_cache_free(&feed->symbols);
	profile_free(&feed->profile);
}
