#include "reader/views/script/script.h"

#include <inttypes.h>
#include <stdio_ext.h>

#include "base/text.h"
#include "reader/profile/gaps.h"
#include "reader/profile/naming.h"
#include "reader/profile/replay.h"
#include "reader/profile/wall.h"
#include "reader/trace/marks/render.h"
#include "reader/trace/runs.h"

struct scribe {
	struct profile *profile;
	const struct script_options *options;
	FILE *out;

	bool *selected;
	struct frame_list stack;
	struct map comms; /* by thread, for the records that do not carry one */

	VEC(struct renderer) renderers; /* by event */
	struct buffer line, text;
	/* The stacks of marks that are yet to come, all of one instant. */
	VEC(struct bucket) mark_stacks;
	uint64_t mark_stacks_time;
};

static void begin_json(const struct scribe *scribe, struct json *json, uint64_t time,
		       const struct thread_record *thread, const char *event)
{
	json_object(json, NULL);
	json_uint(json, "time_ns", time);
	json_string(json, "host", trace_host_of(&scribe->profile->trace, thread->run));
	json_uint(json, "pid", thread->pid);
	json_uint(json, "tid", thread->tid);
	json_string(json, "comm", thread->comm);
	json_string(json, "event", event);
}

static void write_json_frame(struct json *json, const struct profile *profile,
			     const struct inline_frame *frame)
{
	json_object(json, NULL);
	json_string(json, "symbol", frame->function->name);
	if (frame != &profile->cut) {
		const struct site *site = &profile->sites.at[frame->site];

		json_string(json, "dso", frame->function->dso->name);
		json_string(json, "address", path_printf("0x%" PRIx64, site_address(site)).text);
		json_bool(json, "inlined", frame->is_inlined);
	}
	if (frame->place.line) {
		json_string(json, "file", frame->place.file);
		json_uint(json, "line", frame->place.line);
	}
	json_end_object(json);
}

static void write_json_stack(struct scribe *scribe, struct json *json)
{
	json_array(json, "stack");
	vec_each (frame, &scribe->stack)
		json_string(json, NULL, (*frame)->function->name);
	json_end_array(json);
	if (!scribe->options->with_frames)
		return;
	json_array(json, "frames");
	vec_each (frame, &scribe->stack)
		write_json_frame(json, scribe->profile, *frame);
	json_end_array(json);
}

static void write_json_sample(struct scribe *scribe, uint64_t time, const struct bucket *bucket)
{
	const struct context *context = &scribe->profile->contexts.at[bucket->context];
	struct json json = { .out = scribe->out };

	begin_json(scribe, &json, time, &context->thread,
		   scribe->profile->trace.events.at[context->event].record.name);
	json_uint(&json, "cpu", context->cpu);
	json_uint(&json, "weight", bucket->cost.weight);
	json_uint(&json, "run", context->thread.run);
	write_json_stack(scribe, &json);
	json_end_object(&json);
}

static inline void append(struct buffer *line, const char *text)
{
	buffer_bytes(line, text, strlen(text));
}

/* Markers come by the million, so this does without printf. */
static void begin_line(struct scribe *scribe, uint64_t time, const struct thread_record *thread,
		       const char *cpu)
{
	struct buffer *line = &scribe->line;

	line->len = 0;
	if (scribe->profile->trace.hosts.len > 1) {
		append(line, trace_host_of(&scribe->profile->trace, thread->run));
		append(line, ":");
	}
	append(line, thread->comm);
	append(line, " ");
	buffer_decimal(line, thread->pid, 1);
	append(line, "/");
	buffer_decimal(line, thread->tid, 1);
	append(line, cpu);
	append(line, " ");
	buffer_decimal(line, time / NS_PER_SECOND, 1);
	append(line, ".");
	buffer_decimal(line, time % NS_PER_SECOND, 9);
	append(line, ": ");
}

static void begin_text(struct scribe *scribe, uint64_t time, const struct thread_record *thread,
		       const char *cpu)
{
	begin_line(scribe, time, thread, cpu);
	buffer_bytes(&scribe->line, "", 1);
	text_put(scribe->out, buffer_text(&scribe->line));
}

/* Laid out as perf's, which many tools read. */
static void write_text_frame(struct scribe *scribe, const struct inline_frame *frame)
{
	const struct profile *profile = scribe->profile;
	bool is_cut = frame == &profile->cut;

	fprintf(scribe->out, "\t%16" PRIx64 " ",
		is_cut ? 0 : site_address(&profile->sites.at[frame->site]));
	text_put(scribe->out, frame->function->name);
	if (scribe->options->with_frames && frame->place.line) {
		fputs(" at ", scribe->out);
		text_put(scribe->out, frame->place.file);
		fprintf(scribe->out, ":%" PRIu32, frame->place.line);
	}
	fputs(" (", scribe->out);
	text_put(scribe->out, is_cut		? "[unknown]" :
			      frame->is_inlined ? "inlined" :
						  frame->function->dso->binary->record.path);
	fputs(")\n", scribe->out);
}

static void write_text_sample(struct scribe *scribe, uint64_t time, const struct bucket *bucket)
{
	const struct context *context = &scribe->profile->contexts.at[bucket->context];
	bool is_one_line = scribe->options->hide_stacks;
	char cpu[16];

	snprintf(cpu, sizeof(cpu), " [%03" PRIu32 "]", context->cpu);
	begin_text(scribe, time, &context->thread, cpu);
	fprintf(scribe->out, "%" PRIu64 " ", bucket->cost.weight);
	text_put(scribe->out, scribe->profile->trace.events.at[context->event].record.name);
	fputs(is_one_line ? ":" : ":\n", scribe->out);
	vec_each (frame, &scribe->stack)
		write_text_frame(scribe, *frame);
	if (!is_one_line)
		fputc('\n', scribe->out);
}

static bool is_selected(const struct scribe *scribe)
{
	vec_each (frame, &scribe->stack)
		if (scribe->selected[(*frame)->function->index])
			return true;
	return false;
}

static bool is_wanted(const struct scribe *scribe, const struct trace_event *event)
{
	return !scribe->options->event || event_is_called(event, scribe->options->event) ||
	       (event->state && streq(scribe->options->event, WALL_EVENT));
}

/* Fills in the scribe's stack, which is left empty if it has nothing that was selected. */
static bool expand(struct scribe *scribe, const struct bucket *bucket)
{
	if (!profile_expand(scribe->profile, bucket, &scribe->stack))
		return false;
	if (!is_selected(scribe))
		scribe->stack.len = 0;
	else if (scribe->options->hide_stacks)
		scribe->stack.len = 1;
	return true;
}

static bool write_sample(void *context, uint64_t time, const struct bucket *bucket,
			 struct error *err)
{
	struct scribe *scribe = context;
	const struct profile *profile = scribe->profile;
	const struct trace_event *event =
		&profile->trace.events.at[profile->contexts.at[bucket->context].event];

	if (!is_wanted(scribe, event))
		return true;
	if (event_is_marker(event)) {
		scribe->mark_stacks.len =
			time == scribe->mark_stacks_time ? scribe->mark_stacks.len : 0;
		scribe->mark_stacks_time = time;
		return vec_push(&scribe->mark_stacks, *bucket) || fail_memory(err);
	}
	if (!expand(scribe, bucket))
		return fail_memory(err);
	if (scribe->stack.len)
		(scribe->options->as_jsonl ? write_json_sample : write_text_sample)(scribe, time,
										    bucket);
	return true;
}

static bool find_mark_stack(struct scribe *scribe, const struct mark *mark)
{
	scribe->stack.len = 0;
	if (mark->time != scribe->mark_stacks_time)
		return true;
	vec_each (bucket, &scribe->mark_stacks) {
		const struct context *context = &scribe->profile->contexts.at[bucket->context];

		if (bucket->cost.samples && context->thread.tid == mark->thread->tid &&
		    context->thread.run == mark->thread->run &&
		    context->event == scribe->profile->trace.events.at[mark->event].namesake) {
			bucket->cost.samples = 0;
			return expand(scribe, bucket);
		}
	}
	return true;
}

static void write_json_mark(struct scribe *scribe, const struct renderer *renderer,
			    const struct mark *mark)
{
	struct json json = { .out = scribe->out };

	begin_json(scribe, &json, mark->time, mark->thread,
		   scribe->profile->trace.events.at[mark->event].record.name);
	json_uint(&json, "run", mark->thread->run);
	json_string(&json, "kind", marker_kind_name(renderer->marker.kind));
	renderer_json(renderer, mark, &json, &scribe->text);
	scribe->text.len = 0;
	renderer_text(renderer, mark, &scribe->text);
	json_string(&json, "text", buffer_text(&scribe->text));
	if (scribe->stack.len)
		write_json_stack(scribe, &json);
	json_end_object(&json);
}

static void write_text_mark(struct scribe *scribe, const struct renderer *renderer,
			    const struct mark *mark)
{
	enum marker_kind kind = renderer->marker.kind;
	struct buffer *line = &scribe->line;

	begin_line(scribe, mark->time, mark->thread, "");
	append(line, scribe->profile->trace.events.at[mark->event].record.name);
	append(line, kind == MARKER_BEGIN ? ": begin" : kind == MARKER_END ? ": end" : ":");
	append(line, *renderer->marker.format ? " " : "");
	renderer_text(renderer, mark, line);
	/* A format that ends as printf's do has the line's own end. */
	line->len -= ends_with(renderer->marker.format, "\n") && line->len;
	renderer_counters(renderer, mark, line);
	buffer_bytes(line, "", 1);
	text_put(scribe->out, buffer_text(line));
	fputc('\n', scribe->out);
	if (!scribe->stack.len || scribe->options->hide_stacks)
		return;
	vec_each (frame, &scribe->stack)
		write_text_frame(scribe, *frame);
	fputc('\n', scribe->out);
}

static bool write_mark(void *context, const struct mark *mark, struct error *err)
{
	struct scribe *scribe = context;
	struct trace *trace = &scribe->profile->trace;
	struct renderer *renderer;

	if (!is_wanted(scribe, &trace->events.at[mark->event]))
		return true;
	if (!vec_extend(&scribe->renderers, mark->event + 1) || !find_mark_stack(scribe, mark))
		return fail_memory(err);
	renderer = &scribe->renderers.at[mark->event];
	if (!renderer->pieces &&
	    !renderer_prepare(renderer, &trace->events.at[mark->event].marker, &trace->probe_stream,
			      &trace->strings.arena, err))
		return false;
	if (scribe->stack.len || !selection_is_set(&scribe->options->selection))
		(scribe->options->as_jsonl ? write_json_mark : write_text_mark)(scribe, renderer,
										mark);
	return (!scribe->line.failed && !scribe->text.failed) || fail_memory(err);
}

/* Follows threads' names, and tells whether the record is of a kind that was asked for. */
static bool find_thread(struct scribe *scribe, const struct record *record,
			struct thread_record *thread, bool *is_shown)
{
	const struct task_record *task = &record->task;
	const struct trace *trace = &scribe->profile->trace;
	uint64_t run =
		record->from < trace->origins.len ? trace->origins.at[record->from].first_run : 0;
	const char *comm = NULL;

	*thread = (struct thread_record){};
	*is_shown = record->type == RECORD_LOSS && scribe->options->show_losses;
	if (record->type == RECORD_MMAP3) {
		*thread = (struct thread_record){ .pid = record->mmap3.pid,
						  .tid = record->mmap3.tid };
		*is_shown = scribe->options->show_mappings;
	} else if (record->type >= RECORD_FORK && record->type <= RECORD_EXIT) {
		*thread = (struct thread_record){ .pid = task->pid, .tid = task->tid };
		*is_shown = scribe->options->show_tasks;
	}
	if (record->type == RECORD_COMM)
		comm = pool_string(&scribe->profile->trace.strings, task->comm);
	else if (record->type == RECORD_FORK)
		comm = map_get_pointer(&scribe->comms, task->parent_tid, run);
	thread->run = run;
	thread->comm = comm ?: map_get_pointer(&scribe->comms, thread->tid, run) ?: "";
	return !comm || map_put_pointer(&scribe->comms, thread->tid, run, comm);
}

static bool write_record(void *context, const struct record *record, struct error *err)
{
	struct scribe *scribe = context;
	const struct filter *filter = &scribe->profile->options->filter;
	struct json json = { .out = scribe->out };
	struct thread_record thread;
	bool is_shown;

	if (!find_thread(scribe, record, &thread, &is_shown))
		return fail_memory(err);
	if (!is_shown || (thread.tid && !profile_takes_thread(scribe->profile, &thread)) ||
	    !filter_takes_time(filter, record->time, scribe->profile->trace.span.first))
		return true;
	if (scribe->options->as_jsonl) {
		begin_json(scribe, &json, record->time, &thread, record_name(record->type));
	} else {
		begin_text(scribe, record->time, &thread, "");
		fprintf(scribe->out, "%s: ", record_name(record->type));
	}
	json_object(&json, scribe->options->as_jsonl ? "fields" : NULL);
	record_json(&json, record);
	json_end_object(&json);
	if (scribe->options->as_jsonl)
		json_end_object(&json);
	return true;
}

static void scribe_free(struct scribe *scribe)
{
	free(scribe->selected);
	vec_free(&scribe->stack);
	map_free(&scribe->comms);
	vec_each (renderer, &scribe->renderers)
		renderer_free(renderer);
	vec_free(&scribe->renderers);
	vec_free(&scribe->mark_stacks);
	buffer_free(&scribe->line);
	buffer_free(&scribe->text);
}

static bool name_addresses(void *context, struct error *err)
{
	struct scribe *scribe = context;

	if (!profile_name(scribe->profile,
			  scribe->options->with_frames ? NAMING_LINES : NAMING_FUNCTIONS, err))
		return false;
	free(scribe->selected);
	scribe->selected = selection_mark(&scribe->options->selection, scribe->profile);
	return scribe->selected || fail_memory(err);
}

static bool show_all_so_far(void *context, struct error *err)
{
	return fflush(((struct scribe *)context)->out) == 0 ||
	       fail_errno(err, "cannot write the output");
}

bool script_write(struct profile *profile, const struct script_options *options,
		  const struct screen *screen, struct error *err)
{
	AUTO(scribe_free)
	struct scribe scribe = { .profile = profile, .options = options, .out = screen->out };
	struct replay_visitor visitor = { .context = &scribe,
					  .name = name_addresses,
					  .sample = write_sample,
					  .mark = write_mark,
					  .pause = show_all_so_far };
	const struct trace_event *event = NULL;

	if (options->show_mappings || options->show_tasks || options->show_losses)
		visitor.record = write_record;
	__fsetlocking(screen->out, FSETLOCKING_BYCALLER);
	/* A pipe's events, and its gaps, are known only at its end. */
	if (profile->trace.input.is_live && !profile_replay(profile, &visitor, err))
		return false;
	if (options->event && !(event = trace_find_event(&profile->trace, options->event, err)))
		return false;
	profile_tell_gaps(profile, event && !event_is_marker(event) ? event : NULL,
			  profile->trace.listener);
	return profile->trace.input.is_live || profile_replay(profile, &visitor, err);
}
