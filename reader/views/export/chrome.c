/*
 * Chrome's trace events, as Perfetto reads them. Each thread has a track of its spans and markers,
 * and beside it one on which its sampled stacks make a flame chart. Each process has counters of
 * its heap, and if there are several, a track of its commands. Waits whose causes are known have a
 * track too, with arrows from their wakers.
 */
#include "base/memstream.h"
#include "reader/profile/gaps.h"
#include "reader/profile/processes.h"
#include "reader/profile/replay.h"
#include "reader/profile/spans.h"
#include "reader/trace/marks/render.h"
#include "reader/trace/runs.h"
#include "reader/views/export/export.h"
#include "reader/views/export/heap_curves.h"

/* No pid reaches this, so its multiples keep hosts, and the tracks of one thread, apart. */
#define ID_STEP (UINT64_C(1) << 22)
/* A busy program has millions of shorter ones. */
#define SHORTEST_WAIT_NS 100000
#define NAME_WIDTH 100

enum track_kind {
	TRACK_MARKS,
	TRACK_STACKS,
	TRACK_WAITS,
	TRACK_COMMANDS,
	TRACK_KINDS,
};

struct open_frame {
	const struct function *function;
	uint64_t weight_before; /* that its track had */
};

struct chrome_track {
	VEC(struct open_frame) frames; /* outermost first */
	struct open_spans spans;       /* the data of each are its args, as JSON */
	uint64_t sampled_until, waited_until;
	bool has_waits, has_commands;
	uint64_t weight, whole_weight; /* of its samples so far, and of all */
};

struct chrome {
	const struct export_job *job;
	const struct trace *trace;
	struct json json;
	struct lanes lanes;
	VEC(struct chrome_track) tracks;
	struct renderers renderers;
	struct frame_list stack;
	struct buffer text;
	struct memstream args;
	uint64_t crossings, arrows;
	struct processes processes;
	struct heap_curves heap;
};

static void chrome_free(struct chrome *chrome)
{
	vec_each (track, &chrome->tracks) {
		open_spans_free(&track->spans);
		vec_free(&track->frames);
	}
	lanes_free(&chrome->lanes);
	vec_free(&chrome->tracks);
	renderers_free(&chrome->renderers);
	vec_free(&chrome->stack);
	buffer_free(&chrome->text);
	memstream_free(&chrome->args);
	curves_free(&chrome->heap);
	processes_free(&chrome->processes);
}

struct chrome_row {
	size_t lane;
	enum track_kind kind;
};

/* Begins an event, for the caller to end. */
static void begin_event(struct chrome *chrome, struct chrome_row slot, const char *phase,
			const char *name, uint64_t time)
{
	const struct thread_record *thread = &chrome->lanes.threads.at[slot.lane];
	const struct strings *hosts = &chrome->trace->hosts;
	uint64_t start = chrome->trace->span.first, base = 0;
	struct json *json = &chrome->json;

	for (size_t i = 1; i < hosts->len; i++)
		if (streq(hosts->at[i], trace_host_of(chrome->trace, thread->run)))
			base = TRACK_KINDS * i * ID_STEP;
	json_object(json, NULL);
	json_string(json, "ph", phase);
	if (name)
		json_string(json, "name", name);
	json_uint(json, "pid", base + thread->pid);
	json_uint(json, "tid", base + thread->tid + slot.kind * ID_STEP);
	json_number(json, "ts", (double)(time - MIN(time, start)) / 1000);
}

static struct chrome_track *find_track(struct chrome *chrome, const struct thread_record *thread,
				       size_t *lane)
{
	return lanes_find(&chrome->lanes, thread, lane) && vec_extend(&chrome->tracks, *lane + 1) ?
		       &chrome->tracks.at[*lane] :
		       NULL;
}

static bool counts_time(const struct chrome *chrome)
{
	return chrome->job->event->record.unit == UNIT_NS;
}

/* A slice's width is time, so for any other event it has to say how much it holds. */
static void close_frames(struct chrome *chrome, size_t lane, size_t depth)
{
	struct chrome_track *track = &chrome->tracks.at[lane];
	struct json *json = &chrome->json;

	for (; track->frames.len > depth; track->frames.len--) {
		begin_event(chrome, (struct chrome_row){ .lane = lane, .kind = TRACK_STACKS }, "E",
			    NULL, track->sampled_until);
		if (!counts_time(chrome)) {
			json_object(json, "args");
			json_uint(json, "count",
				  track->weight - vec_last(&track->frames)->weight_before);
			json_end_object(json);
		}
		json_end_object(json);
	}
}

/* An allocation takes no time that a slice could show. */
static bool is_charted(const struct chrome *chrome, const struct bucket *bucket)
{
	const struct export_job *job = chrome->job;

	return !event_is_heap(job->event) && bucket_is_of(job->profile, bucket, job->event);
}

static bool weigh_tracks(struct chrome *chrome)
{
	const struct profile *profile = chrome->job->profile;

	vec_each (bucket, &profile->buckets) {
		struct chrome_track *track;
		size_t lane;

		if (!is_charted(chrome, bucket))
			continue;
		track = find_track(chrome, &profile->contexts.at[bucket->context].thread, &lane);
		if (!track)
			return false;
		track->whole_weight += bucket->cost.weight;
	}
	return true;
}

/* Of an event that is not time, this is how long that many take at the thread's average rate. */
static uint64_t length_of(const struct chrome *chrome, const struct chrome_track *track,
			  uint64_t weight)
{
	const struct time_span *span = &chrome->trace->span;

	if (counts_time(chrome) || !track->whole_weight)
		return weight;
	return (uint64_t)MIN((double)(span->last - span->first) * (double)weight /
				     (double)track->whole_weight,
			     0x1p62);
}

/* Under the name that it has, if any: that of a waker is from another time. */
static struct chrome_track *find_other_track(struct chrome *chrome,
					     const struct thread_record *thread, size_t *lane)
{
	*lane = map_get(&chrome->lanes.numbers, thread->tid, thread->run);
	return (*lane)-- ? &chrome->tracks.at[*lane] : find_track(chrome, thread, lane);
}

static void put_arrow_end(struct chrome *chrome, size_t lane, const char *name,
			  const char *direction, uint64_t time)
{
	struct json *json = &chrome->json;

	chrome->tracks.at[lane].has_waits = true;
	begin_event(chrome, (struct chrome_row){ .lane = lane, .kind = TRACK_WAITS }, "X", name,
		    time);
	json_string(json, "cat", "wake");
	json_uint(json, "dur", 0);
	json_uint(json, "bind_id", chrome->arrows);
	json_bool(json, direction, true);
	json_end_object(json);
}

static bool put_wait(struct chrome *chrome, uint64_t time, const struct bucket *bucket)
{
	const struct profile *profile = chrome->job->profile;
	const struct context *context = &profile->contexts.at[bucket->context];
	const struct waker *waker = context_waker(profile, context);
	const struct lock *lock = context_lock(profile, context);
	struct json *json = &chrome->json;
	struct chrome_track *track;
	size_t lane, wakers_lane;
	uint64_t start;

	if ((!waker && !lock) || bucket->cost.weight < SHORTEST_WAIT_NS)
		return true;
	if (!(track = find_track(chrome, &context->thread, &lane)))
		return false;
	/* Slices must not cross, and a sample of several short waits may overlap the last. */
	start = MAX(MAX(time - MIN(time, bucket->cost.weight), track->waited_until),
		    chrome->trace->span.first);
	if (start >= time)
		return true;
	track->waited_until = time;
	track->has_waits = true;
	begin_event(chrome, (struct chrome_row){ .lane = lane, .kind = TRACK_WAITS }, "X",
		    lock ? lock->name : waker->name, start);
	json_string(json, "cat", "wait");
	json_number(json, "dur", (double)(time - start) / 1000);
	json_object(json, "args");
	if (lock)
		json_string(json, "lock", lock->name);
	if (waker)
		json_string(json, "waker", waker->name);
	if (waker && waker->thread.tid)
		json_uint(json, "waker_tid", waker->thread.tid);
	json_end_object(json);
	json_end_object(json);
	if (!waker || !waker->thread.tid || !profile_takes_thread(profile, &waker->thread))
		return true;
	if (!find_other_track(chrome, &waker->thread, &wakers_lane))
		return false;
	chrome->arrows++;
	put_arrow_end(chrome, wakers_lane, "wakes", "flow_out", time);
	put_arrow_end(chrome, lane, "woken", "flow_in", time);
	return true;
}

/* A sample stands for the time before it, and joins the last one unless a sample's time is missing.
 */
static bool take_sample(void *context, uint64_t time, const struct bucket *bucket,
			struct error *err)
{
	struct chrome *chrome = context;
	const struct profile *profile = chrome->job->profile;
	const struct frame_list *stack = &chrome->stack;
	uint64_t length, start;
	struct chrome_track *track;
	size_t lane, depth = 0;

	if (!put_wait(chrome, time, bucket))
		return fail_memory(err);
	if (!is_charted(chrome, bucket))
		return true;
	track = find_track(chrome, &profile->contexts.at[bucket->context].thread, &lane);
	if (!track || !profile_expand(profile, bucket, &chrome->stack) ||
	    !vec_reserve(&track->frames, stack->len))
		return fail_memory(err);
	length = length_of(chrome, track, bucket->cost.weight);
	start = MAX(time - MIN(time, length), chrome->trace->span.first);
	if (track->sampled_until && start <= track->sampled_until + MIN(length / 2, NS_PER_MS)) {
		start = track->sampled_until;
		while (depth < MIN(track->frames.len, stack->len) &&
		       track->frames.at[depth].function ==
			       stack->at[stack->len - 1 - depth]->function)
			depth++;
	}
	close_frames(chrome, lane, depth);
	for (; depth < stack->len; depth++) {
		const struct function *function = stack->at[stack->len - 1 - depth]->function;

		track->frames.at[track->frames.len++] =
			(struct open_frame){ .function = function, .weight_before = track->weight };
		begin_event(chrome, (struct chrome_row){ .lane = lane, .kind = TRACK_STACKS }, "B",
			    function->label, start);
		json_end_object(&chrome->json);
	}
	track->sampled_until = MAX(time, start + 1);
	track->weight += bucket->cost.weight;
	return true;
}

/* The values and the text of a hit, as a JSON object that lasts until the next call. */
static const char *render_args(struct chrome *chrome, const struct renderer *renderer,
			       const struct mark *mark)
{
	struct json json = { .out = memstream_begin(&chrome->args) };

	if (!json.out)
		return NULL;
	json_object(&json, NULL);
	renderer_json(renderer, mark, &json, &chrome->text);
	chrome->text.len = 0;
	renderer_text(renderer, mark, &chrome->text);
	json_string(&json, "text", buffer_text(&chrome->text));
	json_end_object(&json);
	return chrome->text.failed ? NULL : memstream_text(&chrome->args);
}

/*
 * Slices of one track must nest, so a span that crosses another goes on a track of its own. `args`
 * is NULL if it has no end. A call may then have been left at once, and is only an instant.
 */
static void put_span(struct chrome *chrome, size_t lane, const struct open_span *span,
		     uint64_t time, const char *args)
{
	const char *name = event_span_name(&chrome->trace->events.at[span->name]);
	bool is_instant = open_span_is_instant(span);
	bool crosses = !is_instant && span->later;
	struct json *json = &chrome->json;
	struct chrome_row slot = { .lane = lane };

	begin_event(chrome, slot, is_instant ? "i" : crosses ? "b" : "X", name, span->start);
	json_string(json, "cat", "span");
	if (is_instant)
		json_string(json, "s", "t");
	else if (crosses)
		json_uint(json, "id", ++chrome->crossings);
	else
		json_number(json, "dur", (double)(time - span->start) / 1000);
	json_object(json, "args");
	json_raw(json, "begin", span->data);
	json_raw(json, "end", args ?: "\"missing\"");
	json_end_object(json);
	json_end_object(json);
	if (crosses) {
		begin_event(chrome, slot, "e", name, time);
		json_string(json, "cat", "span");
		json_uint(json, "id", chrome->crossings);
		json_end_object(json);
	}
}

static void put_counter(struct chrome *chrome, size_t lane, const char *name, uint64_t time,
			const char *key, int64_t value)
{
	begin_event(chrome, (struct chrome_row){ .lane = lane }, "C", name, time);
	json_object(&chrome->json, "args");
	json_sint(&chrome->json, key, value);
	json_end_object(&chrome->json);
	json_end_object(&chrome->json);
}

static bool take_mark(void *context, const struct mark *mark, const struct bucket *stack,
		      struct error *err)
{
	struct chrome *chrome = context;
	const struct trace_event *event = &chrome->trace->events.at[mark->event];
	enum marker_kind kind = event_role(event);
	const struct open_span *span;
	const struct renderer *renderer;
	const char *args;
	struct chrome_track *track;
	size_t lane;

	(void)stack;
	track = find_track(chrome, mark->thread, &lane);
	if (!track)
		return fail_memory(err);
	if (kind == MARKER_COUNTER && mark->types[0] == TYPE_INT64) {
		put_counter(chrome, lane, event->record.name, mark->time, "value",
			    (int64_t)mark->values[0].integer);
		return true;
	}
	if (!(renderer = renderers_get(&chrome->renderers, &chrome->job->profile->trace,
				       mark->event, err)))
		return false;
	if (!(args = render_args(chrome, renderer, mark)))
		return fail_memory(err);
	if (kind == MARKER_BEGIN) {
		char *copy = strdup(args);

		if ((span = open_spans_abandon(&track->spans, chrome->trace, mark)))
			put_span(chrome, lane, span, mark->time, NULL);
		return (copy && open_spans_begin(&track->spans, chrome->trace, mark, copy)) ||
		       fail_memory(err);
	}
	while (kind == MARKER_END && (span = open_spans_end(&track->spans, chrome->trace, mark))) {
		put_span(chrome, lane, span, mark->time, span->is_ended ? args : NULL);
		if (span->is_ended)
			return true;
	}
	begin_event(chrome, (struct chrome_row){ .lane = lane }, "i", event->record.name,
		    mark->time);
	json_string(&chrome->json, "cat", "marker");
	json_string(&chrome->json, "s", "t");
	json_raw(&chrome->json, "args", args);
	json_end_object(&chrome->json);
	return true;
}

static bool take_change(void *context, uint64_t time, const struct bucket *block,
			enum heap_change fate)
{
	return curves_take_change(&((struct chrome *)context)->heap, time, block, fate);
}

static bool take_record(void *context, const struct record *record, struct error *err)
{
	struct chrome *chrome = context;

	return curves_take_record(&chrome->heap, record) || fail_memory(err);
}

static bool put_heap(struct chrome *chrome, const struct heap_levels *process)
{
	struct thread_record leader = process->thread;
	size_t lane;

	/* The lane of its first thread names the process, and keeps the name that it has. */
	leader.tid = leader.pid;
	if (!find_other_track(chrome, &leader, &lane))
		return false;
	vec_each (point, &process->live.points)
		put_counter(chrome, lane, "heap", point->time, "bytes", (int64_t)point->bytes);
	vec_each (point, &process->resident.points)
		put_counter(chrome, lane, "RSS", point->time, "bytes", (int64_t)point->bytes);
	return true;
}

static void put_name(struct chrome *chrome, struct chrome_row slot, const char *kind,
		     const char *name)
{
	begin_event(chrome, slot, "M", kind, 0);
	json_object(&chrome->json, "args");
	json_string(&chrome->json, "name", name);
	json_end_object(&chrome->json);
	json_end_object(&chrome->json);
}

static void end_lane(struct chrome *chrome, size_t lane)
{
	const struct thread_record *thread = &chrome->lanes.threads.at[lane];
	struct path name = lane_name(&chrome->lanes, lane);
	struct chrome_track *track = &chrome->tracks.at[lane];

	close_frames(chrome, lane, 0);
	for (const struct open_span *span; (span = open_spans_drain(&track->spans));)
		put_span(chrome, lane, span, chrome->trace->span.last, NULL);
	if (thread->pid == thread->tid && !track->has_commands)
		put_name(chrome, (struct chrome_row){ .lane = lane }, "process_name", name.text);
	put_name(chrome, (struct chrome_row){ .lane = lane }, "thread_name", name.text);
	if (track->sampled_until)
		put_name(chrome, (struct chrome_row){ .lane = lane, .kind = TRACK_STACKS },
			 "thread_name",
			 path_printf("%s %u: %s", name.text, (unsigned)thread->tid,
				     chrome->job->event->record.name)
				 .text);
	if (track->has_waits)
		put_name(chrome, (struct chrome_row){ .lane = lane, .kind = TRACK_WAITS },
			 "thread_name",
			 path_printf("%s %u: waits", name.text, (unsigned)thread->tid).text);
}

static bool put_process(struct chrome *chrome, const struct traced_process *process)
{
	struct thread_record leader = { .run = process->run,
					.pid = process->pid,
					.tid = process->pid,
					.comm = vec_last(&process->programs)->comm };
	struct path name = command_shorten(process->command, NAME_WIDTH);
	struct chrome_row slot = { .kind = TRACK_COMMANDS };
	struct chrome_track *track = find_other_track(chrome, &leader, &slot.lane);
	struct json *json = &chrome->json;

	if (!track)
		return false;
	track->has_commands = true;
	vec_each (program, &process->programs) {
		begin_event(chrome, slot, "X", command_shorten(program->command, NAME_WIDTH).text,
			    program->start);
		json_string(json, "cat", "process");
		json_number(json, "dur", (double)(program->end - program->start) / 1000);
		json_object(json, "args");
		json_string(json, "command", program->command);
		json_uint(json, "cpu_ns", program->cpu_ns);
		if (process->parent != NO_PROCESS)
			json_uint(json, "parent_pid",
				  chrome->processes.all.at[process->parent].pid);
		json_end_object(json);
		json_end_object(json);
	}
	put_name(chrome, slot, "thread_name", "command");
	if (chrome->trace->hosts.len > 1)
		name = path_printf("%s:%s", trace_host_of(chrome->trace, process->run), name.text);
	put_name(chrome, (struct chrome_row){ .lane = slot.lane }, "process_name", name.text);
	return true;
}

bool export_chrome(const struct export_job *job, struct error *err)
{
	const struct trace *trace = &job->profile->trace;
	AUTO(chrome_free)
	struct chrome chrome = { .job = job,
				 .trace = trace,
				 .json = { .out = job->out, .line_depth = 2 },
				 .lanes = { .trace = trace } };
	struct replay_visitor visitor = { .context = &chrome,
					  .sample = take_sample,
					  .mark = take_mark };
	struct json *json = &chrome.json;

	if (!counts_time(&chrome) && !weigh_tracks(&chrome))
		return fail_memory(err);
	if (job->has_heap) {
		visitor.change = take_change;
		visitor.record = take_record;
		if (!curves_init(&chrome.heap, job->profile))
			return fail_memory(err);
	}
	if (!processes_load_tree(&chrome.processes, job->profile, err))
		return false;
	json_object(json, NULL);
	json_array(json, "traceEvents");
	if (!profile_replay(job->profile, &visitor, err))
		return false;
	vec_each (process, &chrome.heap.processes)
		if (!put_heap(&chrome, process))
			return fail_memory(err);
	vec_each (process, &chrome.processes.all)
		if (process->is_chosen && !put_process(&chrome, process))
			return fail_memory(err);
	for (size_t lane = 0; lane < chrome.tracks.len; lane++)
		end_lane(&chrome, lane);
	json_end_array(json);
	json_string(json, "displayTimeUnit", "ns");
	profile_write_gap_list(job->profile, job->gaps_of, json, "warnings");
	json_end_object(json);
	return true;
}
