#include "reader/views/top/feed.h"

#include "reader/profile/binaries.h"
#include "reader/profile/gaps.h"

/* So many checkpoints may pass while names are on their way. */
#define MOST_WAITS 25
#define MOST_FRAMES_HELD 500000

static bool count_sample(struct feed *feed, const struct held_sample *sample,
			 const struct frame *frames, struct error *err)
{
	struct board *board = feed->board;
	bool done;

	board_begin_sample(board, sample->time, sample->weight, sample->is_cut);
	done = board_count(board, sample->thread, sample->weight, true);
	if (sample->is_cut || !sample->depth)
		done &= board_count(board, &feed->cut, sample->weight, !sample->depth);
	for (size_t i = 0; i < sample->depth; i++) {
		bool is_leaf = i + 1 == sample->depth;
		struct meaning meaning;

		if (!lexicon_look_up(&feed->lexicon, &frames[i], &meaning, err))
			return false;
		done &= board_count(board, meaning.dso, sample->weight, is_leaf);
		for (size_t j = 0; j < meaning.depth; j++)
			done &= board_count(board, meaning.functions[j], sample->weight,
					    is_leaf && j + 1 == meaning.depth);
	}
	return done || fail_memory(err);
}

static void add_note(void *notes, const char *text)
{
	buffer_bytes(notes, text, strlen(text) + 1);
}

static bool publish(struct feed *feed, bool has_ended, struct error *err)
{
	struct trace *trace = &feed->profile.trace;
	const struct trace_event *event = trace->events.at;
	AUTO(buffer_free) struct buffer notes = {};
	struct top_news news = { .time = feed->time, .has_ended = has_ended, .notes = &notes };
	bool was_finished = trace->decoded.finished;

	if (!trace->events.len || !event->record.name || !trace->runs.len)
		return true;
	news.start = trace->runs.at[0].start;
	news.event = event->record.name;
	news.lost = event->lost - feed->lost;
	feed->lost = event->lost;
	/* That a live trace is unfinished is no gap. */
	trace->decoded.finished |= !has_ended;
	profile_tell_gaps(&feed->profile, event,
			  &(struct listener){ .warning = add_note, .context = &notes });
	trace->decoded.finished = was_finished;
	return (!notes.failed && board_publish(feed->board, &news)) || fail_memory(err);
}

static bool release(struct feed *feed, bool has_ended, struct error *err)
{
	size_t at = 0;

	if (!lexicon_prepare(&feed->lexicon, err))
		return false;
	if (!feed->lexicon.unsettled)
		feed->waits = 0;
	else if (!has_ended && feed->waits++ < MOST_WAITS)
		return true;
	vec_each (sample, &feed->samples) {
		if (!count_sample(feed, sample, sample->depth ? &feed->frames.at[at] : NULL, err))
			return false;
		at += sample->depth;
	}
	feed->samples.len = feed->frames.len = 0;
	return publish(feed, has_ended, err);
}

static bool take_chunk(void *context, const struct chunk_header *header, struct error *err)
{
	struct feed *feed = context;

	/* Those are for reading a file twice. */
	feed->profile.trace.chunk_starts.len = 0;
	feed->time = MAX(feed->time, header->span.last);
	return (header->type != CHUNK_CHECKPOINT && feed->frames.len < MOST_FRAMES_HELD) ||
	       release(feed, false, err);
}

static bool take_sample(void *context, const struct sample *sample, struct error *err)
{
	struct feed *feed = context;
	struct held_sample held = { .time = sample->time,
				    .weight = sample->weight,
				    .depth = sample->depth,
				    .is_cut = sample->end >= STACK_FIRST_CUT };

	if (sample->event)
		return true;
	for (size_t i = 0; i < sample->depth; i++)
		if (!lexicon_expect(&feed->lexicon, sample->frames[i].object) ||
		    !vec_push(&feed->frames, sample->frames[i]))
			return fail_memory(err);
	held.thread = board_thread(feed->board, sample->thread);
	return (held.thread && vec_push(&feed->samples, held)) || fail_memory(err);
}

static bool skip_mark(void *context, const struct mark *mark, struct error *err)
{
	(void)context;
	(void)mark;
	(void)err;
	return true;
}

bool feed_run(struct feed *feed, const char *path, const struct read_options *options,
	      const struct listener *listener, struct error *err)
{
	struct visitor visitor = {
		.context = feed, .chunk = take_chunk, .sample = take_sample, .mark = skip_mark
	};

	feed->lexicon.profile = &feed->profile;
	feed->cut.row = (struct top_row){
		.group = GROUP_FUNCTION, .name = "[cut]", .home = "", .unit = ""
	};
	if (!profile_load(&feed->profile, path, options, listener, err) ||
	    !trace_load(&feed->profile.trace, &visitor, err) || !release(feed, true, err))
		return false;
	profile_warn_of_binaries(&feed->profile);
	return true;
}

void feed_free(struct feed *feed)
{
	lexicon_free(&feed->lexicon);
	profile_free(&feed->profile);
	vec_free(&feed->samples);
	vec_free(&feed->frames);
}
