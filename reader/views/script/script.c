#include "reader/views/script/script.h"

#include <inttypes.h>
#include <stdio_ext.h>

#include "base/text.h"
#include "reader/profile/binaries.h"
#include "reader/profile/estimates.h"
#include "reader/profile/gaps.h"
#include "reader/profile/keys.h"
#include "reader/profile/latency.h"
#include "reader/profile/naming.h"
#include "reader/profile/replay.h"
#include "reader/trace/marks/render.h"
#include "reader/trace/runs.h"
#include "reader/trace/wall.h"

struct script_printer {
	struct profile *profile;
	const struct script_options *options;
	FILE *out;

	bool *selected;
	struct symbol_cache symbols;
	struct frame_list stack, waker_stack;
	struct map comms; /* by thread, for the records that do not carry one */

	struct renderers renderers;
	struct buffer line, text;
};

static void begin_json(const struct script_printer *script, struct json *json, uint64_t time,
		       const struct thread_record *thread, const char *event)
{
	json_object(json, NULL);
	json_uint(json, "time_ns", time);
	json_string(json, "host", trace_host_of(&script->profile->trace, thread->run));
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

static void write_json_stack(const struct script_printer *script, struct json *json,
			     const struct frame_list *stack)
{
	json_array(json, "stack");
	vec_each (frame, stack)
		json_string(json, NULL, (*frame)->function->name);
	json_end_array(json);
	if (!script->options->with_frames)
		return;
	json_array(json, "frames");
	vec_each (frame, stack)
		write_json_frame(json, script->profile, *frame);
	json_end_array(json);
}

static void write_json_causes(const struct script_printer *script, struct json *json,
			      const struct context *context)
{
	const struct waker *waker = context_waker(script->profile, context);

	if (context->lock)
		json_string(json, "lock", context_key_text(script->profile, SORT_LOCK, context));
	if (!waker)
		return;
	json_string(json, "waker", context_key_text(script->profile, SORT_WAKER, context));
	json_object(json, "woken_by");
	json_string(json, "kind", waker_kind_name(waker->kind));
	if (waker_kind_is_thread(waker->kind)) {
		json_uint(json, "pid", waker->thread.pid);
		json_uint(json, "tid", waker->thread.tid);
		json_string(json, "comm", waker->thread.comm);
	}
	write_json_stack(script, json, &script->waker_stack);
	json_end_object(json);
}

static void write_json_sample(struct script_printer *script, uint64_t time,
			      const struct bucket *bucket)
{
	const struct context *context = &script->profile->contexts.at[bucket->context];
	const struct trace_event *event = &script->profile->trace.events.at[context->event];
	struct json json = { .out = script->out };

	begin_json(script, &json, time, &context->thread, event->record.name);
	json_uint(&json, "cpu", context->cpu);
	json_uint(&json, "weight", bucket->cost.weight);
	if (event_is_heap(event))
		cost_write_estimates(bucket->cost, "", &json);
	json_uint(&json, "run", context->thread.run);
	if (context_sampler(context))
		json_string(&json, "sampler", sampler_name(context_sampler(context)));
	if (*context->thread.command)
		json_string(&json, "command", context->thread.command);
	write_json_stack(script, &json, &script->stack);
	write_json_causes(script, &json, context);
	json_end_object(&json);
}

static inline void append(struct buffer *line, const char *text)
{
	buffer_bytes(line, text, strlen(text));
}

/* Markers come by the million, so this does without printf. */
static void begin_line(struct script_printer *script, uint64_t time,
		       const struct thread_record *thread, const char *cpu)
{
	struct buffer *line = &script->line;

	line->len = 0;
	if (script->profile->trace.hosts.len > 1) {
		append(line, trace_host_of(&script->profile->trace, thread->run));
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

static void begin_text(struct script_printer *script, uint64_t time,
		       const struct thread_record *thread, const char *cpu)
{
	begin_line(script, time, thread, cpu);
	buffer_bytes(&script->line, "", 1);
	text_put(script->out, buffer_text(&script->line));
}

/* Laid out as perf's, which many tools read. */
static void write_text_frame(struct script_printer *script, const struct inline_frame *frame)
{
	const struct profile *profile = script->profile;
	bool is_cut = frame == &profile->cut;

	fprintf(script->out, "\t%16" PRIx64 " ",
		is_cut ? 0 : site_address(&profile->sites.at[frame->site]));
	text_put(script->out, frame->function->name);
	if (script->options->with_frames && frame->place.line) {
		fputs(" at ", script->out);
		text_put(script->out, frame->place.file);
		fprintf(script->out, ":%" PRIu32, frame->place.line);
	}
	fputs(" (", script->out);
	text_put(script->out, is_cut		? "[unknown]" :
			      frame->is_inlined ? "inlined" :
						  frame->function->dso->binary->record.path);
	fputs(")\n", script->out);
}

static void write_text_key(const struct script_printer *script, enum sort_key key,
			   const struct context *context)
{
	fprintf(script->out, script->options->hide_stacks ? " %s " : "# %s: ", sort_key_name(key));
	text_put(script->out, context_key_text(script->profile, key, context));
}

/* As comments, which the tools that read perf's layout pass over. */
static void write_text_causes(struct script_printer *script, const struct context *context)
{
	const struct waker *waker = context_waker(script->profile, context);
	const char *end = script->options->hide_stacks ? ":" : "\n";

	if (context->lock) {
		write_text_key(script, SORT_LOCK, context);
		fputs(end, script->out);
	}
	if (!waker)
		return;
	write_text_key(script, SORT_WAKER, context);
	if (waker_kind_is_thread(waker->kind)) {
		fprintf(script->out, ", %s ", waker_kind_name(waker->kind));
		text_put(script->out, waker->thread.comm);
		fprintf(script->out, " %" PRIu64 "/%" PRIu64, waker->thread.pid, waker->thread.tid);
	}
	fputs(end, script->out);
	if (script->options->hide_stacks)
		return;
	vec_each (frame, &script->waker_stack) {
		fputc('#', script->out);
		write_text_frame(script, *frame);
	}
}

static void write_text_sample(struct script_printer *script, uint64_t time,
			      const struct bucket *bucket)
{
	const struct context *context = &script->profile->contexts.at[bucket->context];
	bool is_one_line = script->options->hide_stacks;
	char cpu[16];

	snprintf(cpu, sizeof(cpu), " [%03" PRIu32 "]", context->cpu);
	begin_text(script, time, &context->thread, cpu);
	fprintf(script->out, "%" PRIu64 " ", bucket->cost.weight);
	text_put(script->out, script->profile->trace.events.at[context->event].record.name);
	fputs(is_one_line ? ":" : ":\n", script->out);
	if (is_one_line)
		write_text_causes(script, context);
	vec_each (frame, &script->stack)
		write_text_frame(script, *frame);
	if (is_one_line)
		return;
	write_text_causes(script, context);
	fputc('\n', script->out);
}

static bool is_selected(const struct script_printer *script)
{
	vec_each (frame, &script->stack)
		if (script->selected[(*frame)->function->index])
			return true;
	return false;
}

static bool is_wanted(const struct script_printer *script, const struct trace_event *event)
{
	if (!script->options->event)
		return !event_is_snapshot(event);
	return event_is_called(event, script->options->event) ||
	       (event->state && (streq(script->options->event, WALL_EVENT) ||
				 streq(script->options->event, LATENCY_EVENT)));
}

/* Fills in the script's stack, which is left empty if it has nothing that was selected. */
static bool expand(struct script_printer *script, const struct bucket *bucket)
{
	const struct profile *profile = script->profile;
	const struct waker *waker = context_waker(profile, &profile->contexts.at[bucket->context]);

	if (!profile_expand(profile, bucket, &script->stack))
		return false;
	if (waker && (!profile_expand_node(profile, waker->node, &script->waker_stack) ||
		      (waker->is_cut && !vec_push(&script->waker_stack, &profile->cut))))
		return false;
	if (!is_selected(script))
		script->stack.len = 0;
	else if (script->options->hide_stacks)
		script->stack.len = 1;
	return true;
}

static bool write_sample(void *context, uint64_t time, const struct bucket *bucket,
			 struct error *err)
{
	struct script_printer *script = context;
	const struct profile *profile = script->profile;
	const struct trace_event *event =
		&profile->trace.events.at[profile->contexts.at[bucket->context].event];

	if (!is_wanted(script, event) || event_is_marker(event))
		return true;
	if (!expand(script, bucket))
		return fail_memory(err);
	if (script->stack.len)
		(script->options->as_jsonl ? write_json_sample : write_text_sample)(script, time,
										    bucket);
	return true;
}

static void write_json_mark(struct script_printer *script, const struct renderer *renderer,
			    const struct mark *mark)
{
	struct json json = { .out = script->out };

	begin_json(script, &json, mark->time, mark->thread,
		   script->profile->trace.events.at[mark->event].record.name);
	json_uint(&json, "run", mark->thread->run);
	json_string(&json, "kind", marker_kind_name(renderer->marker.kind));
	renderer_json(renderer, mark, &json, &script->text);
	script->text.len = 0;
	renderer_text(renderer, mark, &script->text);
	json_string(&json, "text", buffer_text(&script->text));
	if (script->stack.len)
		write_json_stack(script, &json, &script->stack);
	json_end_object(&json);
}

static void write_text_mark(struct script_printer *script, const struct renderer *renderer,
			    const struct mark *mark)
{
	enum marker_kind kind = renderer->marker.kind;
	struct buffer *line = &script->line;

	begin_line(script, mark->time, mark->thread, "");
	append(line, script->profile->trace.events.at[mark->event].record.name);
	append(line, kind == MARKER_BEGIN ? ": begin" : kind == MARKER_END ? ": end" : ":");
	append(line, *renderer->marker.format ? " " : "");
	renderer_text(renderer, mark, line);
	/* A format that ends as printf's do has the line's own end. */
	line->len -= ends_with(renderer->marker.format, "\n") && line->len;
	renderer_counters(renderer, mark, line);
	buffer_bytes(line, "", 1);
	text_put_line(script->out, buffer_text(line));
	if (!script->stack.len || script->options->hide_stacks)
		return;
	vec_each (frame, &script->stack)
		write_text_frame(script, *frame);
	fputc('\n', script->out);
}

static bool write_mark(void *context, const struct mark *mark, const struct bucket *stack,
		       struct error *err)
{
	struct script_printer *script = context;
	struct trace *trace = &script->profile->trace;
	const struct renderer *renderer;

	if (!is_wanted(script, &trace->events.at[mark->event]))
		return true;
	script->stack.len = 0;
	if (stack && !expand(script, stack))
		return fail_memory(err);
	renderer = renderers_get(&script->renderers, trace, mark->event, err);
	if (!renderer)
		return false;
	if (script->stack.len || !selection_is_set(&script->options->selection))
		(script->options->as_jsonl ? write_json_mark : write_text_mark)(script, renderer,
										mark);
	return (!script->line.failed && !script->text.failed) || fail_memory(err);
}

/* Follows threads' names, and tells whether the record is of a kind that was asked for. */
static bool find_thread(struct script_printer *script, const struct record *record,
			struct thread_record *thread, bool *is_shown)
{
	const struct task_record *task = &record->task;
	const struct trace *trace = &script->profile->trace;
	uint64_t run =
		record->from < trace->origins.len ? trace->origins.at[record->from].first_run : 0;
	const char *comm = NULL;

	*thread = (struct thread_record){};
	*is_shown = record->type == RECORD_LOSS && record->loss.kind != LOSS_GAP &&
		    script->options->show_losses;
	if (record->type == RECORD_MMAP3) {
		*thread = (struct thread_record){ .pid = record->mmap3.pid,
						  .tid = record->mmap3.tid };
		*is_shown = script->options->show_mappings;
	} else if (record->type >= RECORD_FORK && record->type <= RECORD_EXIT) {
		*thread = (struct thread_record){ .pid = task->pid, .tid = task->tid };
		*is_shown = script->options->show_tasks;
	}
	if (record->type == RECORD_COMM &&
	    !(comm = pool_string(&script->profile->trace.strings, task->comm)))
		return false;
	if (record->type == RECORD_FORK)
		comm = map_get_pointer(&script->comms, task->parent_tid, run);
	thread->run = run;
	thread->comm = comm ?: map_get_pointer(&script->comms, thread->tid, run) ?: "";
	return !comm || map_put_pointer(&script->comms, thread->tid, run, comm);
}

static bool write_record(void *context, const struct record *record, struct error *err)
{
	struct script_printer *script = context;
	const struct filter *filter = &script->profile->options->filter;
	struct json json = { .out = script->out };
	struct thread_record thread;
	bool is_shown;

	if (!find_thread(script, record, &thread, &is_shown))
		return fail_memory(err);
	if (!is_shown || (thread.tid && !profile_takes_thread(script->profile, &thread)) ||
	    !filter_takes_time(filter, record->time, script->profile->trace.span.first))
		return true;
	if (script->options->as_jsonl) {
		begin_json(script, &json, record->time, &thread, record_name(record->type));
	} else {
		begin_text(script, record->time, &thread, "");
		fprintf(script->out, "%s: ", record_name(record->type));
	}
	json_object(&json, script->options->as_jsonl ? "fields" : NULL);
	record_json(&json, record);
	json_end_object(&json);
	if (script->options->as_jsonl)
		json_end_object(&json);
	return true;
}

static void script_free(struct script_printer *script)
{
	free(script->selected);
	vec_free(&script->stack);
	vec_free(&script->waker_stack);
	symbol_cache_free(&script->symbols);
	map_free(&script->comms);
	renderers_free(&script->renderers);
	buffer_free(&script->line);
	buffer_free(&script->text);
}

static bool name_addresses(void *context, struct error *err)
{
	struct script_printer *script = context;

	if (!profile_resolve(script->profile, BINARIES_SAMPLED, err))
		return false;
	if (!symbol_cache_name(&script->symbols, script->profile,
			       script->options->with_frames ? NAMING_LINES : NAMING_FUNCTIONS, err))
		return false;
	profile_warn_of_binaries(script->profile);
	free(script->selected);
	script->selected = selection_mark(&script->options->selection, script->profile);
	return script->selected || fail_memory(err);
}

static bool show_all_so_far(void *context, struct error *err)
{
	return fflush(((struct script_printer *)context)->out) == 0 ||
	       fail_errno(err, "cannot write the output");
}

bool script_write(struct profile *profile, const struct script_options *options,
		  const struct screen *screen, struct error *err)
{
	AUTO(script_free)
	struct script_printer script = { .profile = profile,
					 .options = options,
					 .out = screen->out };
	struct replay_visitor visitor = { .context = &script,
					  .name = name_addresses,
					  .sample = write_sample,
					  .mark = write_mark,
					  .pause = show_all_so_far };
	const struct trace_event *event = NULL;

	if (options->show_mappings || options->show_tasks || options->show_losses)
		visitor.record = write_record;
	__fsetlocking(screen->out, FSETLOCKING_BYCALLER);
	/* Latency takes two readings, and is refused for a pipe before anything is written. */
	if (profile->trace.input.is_live && options->event &&
	    streq(options->event, LATENCY_EVENT) &&
	    !profile_find_event(profile, options->event, err))
		return false;
	/* A pipe's events, and its gaps, are known only at its end. */
	if (profile->trace.input.is_live && !profile_replay(profile, &visitor, err))
		return false;
	if (options->event && !(event = profile_find_event(profile, options->event, err)))
		return false;
	profile_tell_gaps(profile, event && !event_is_marker(event) ? event : NULL,
			  profile->trace.listener);
	return profile->trace.input.is_live || profile_replay(profile, &visitor, err);
}
