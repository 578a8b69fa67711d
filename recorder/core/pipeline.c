#include "recorder/core/pipeline.h"

#include "base/clock.h"
#include "format/mark_memory.h"
#include "recorder/core/runtime.h"

#define PATIENT_MS 100
/* A new file is stored on its first sample, and may not be there for long. */
#define EAGER_MS 5
#define EAGER_NS (100 * NS_PER_MS)

struct pipeline *pipeline_new(int fd)
{
	struct pipeline *pipeline = calloc(1, sizeof(*pipeline));

	if (!pipeline || !sink_open(&pipeline->sink, fd, &pipeline->objects)) {
		free(pipeline);
		return NULL;
	}
	pipeline->objects.writer = pipeline->sink.writer;
	pipeline->tasks.objects = &pipeline->objects;
	pipeline->unwinder.space.objects = &pipeline->objects;
	return pipeline;
}

void pipeline_free(struct pipeline *pipeline)
{
	if (!pipeline)
		return;
	timeline_free(&pipeline->timeline);
	ledger_free(&pipeline->ledger);
	cause_book_clear(&pipeline->causes);
	tasks_clear(&pipeline->tasks);
	runtimes_free(pipeline->objects.runtimes);
	sink_close(&pipeline->sink);
	objects_free(&pipeline->objects);
	vec_free(&pipeline->unwinder.frames);
	vec_free(&pipeline->stack.frames);
	free(pipeline);
}

static bool add_region(struct pipeline *pipeline, const struct mapping *mapping,
		       struct region region, struct error *err)
{
	const struct object *object = region.object;
	struct change change = { .time = mapping->time,
				 .kind = CHANGE_MAP,
				 .pid = mapping->pid,
				 .tid = mapping->tid,
				 .region = region };
	struct record record = { .type = RECORD_MMAP3, .time = mapping->time };

	region_hold(&region);
	record.mmap3 = (struct mmap3_record){
		.pid = mapping->pid,
		.tid = mapping->tid,
		.start = mapping->range.start,
		.length = mapping->range.end - mapping->range.start,
		.offset = mapping->offset,
		.protection = mapping->protection,
		.object = object->record.id,
		.filename = mapping->name,
		.mtime_ns = object->record.identity.mtime_ns,
		.cookies.build_id = object->record.identity.cookies.build_id,
	};
	return objects_announce(&pipeline->objects, mapping, object, err) &&
	       timeline_add_change(&pipeline->timeline, &change, err) &&
	       sink_change(&pipeline->sink, &record, err);
}

bool pipeline_map(struct pipeline *pipeline, const struct mapping *mapping, struct error *err)
{
	const struct host *host = &pipeline->objects.host;
	size_t known = pipeline->objects.all.len;
	struct region region = { .range = mapping->range,
				 .offset = mapping->offset,
				 .object = objects_identify(&pipeline->objects, mapping, err) };

	if (!region.object || !add_region(pipeline, mapping, region, err) ||
	    (host->find_parts && !host->find_parts(host->context, mapping, region.object, err)))
		return false;
	if (pipeline->objects.all.len > known)
		pipeline->new_object_at = mapping->time;
	return true;
}

bool pipeline_map_part(struct pipeline *pipeline, const struct mapping *whole, struct region part,
		       struct error *err)
{
	struct mapping mapping = *whole;

	mapping.range = part.range;
	mapping.offset = part.offset;
	/* It may be written at any moment, and can be compared only while the process lives. */
	if (part.is_writable)
		pipeline->new_object_at = whole->time;
	return add_region(pipeline, &mapping, part, err);
}

bool pipeline_change(struct pipeline *pipeline, const struct change *change, struct error *err)
{
	static const enum record_type types[CHANGE_UNKNOWN + 1] = {
		[CHANGE_FORK] = RECORD_FORK, [CHANGE_COMM] = RECORD_COMM,
		[CHANGE_EXEC] = RECORD_COMM, [CHANGE_COMMAND] = RECORD_COMM,
		[CHANGE_EXIT] = RECORD_EXIT,
	};
	struct record record = { .type = change->awaits_command ? 0 : types[change->kind],
				 .time = change->time,
				 .task = { .pid = change->pid,
					   .tid = change->tid,
					   .parent_pid = change->parent_pid,
					   .parent_tid = change->parent_tid,
					   .comm = change->comm,
					   .exec = change->kind == CHANGE_EXEC ||
						   change->kind == CHANGE_COMMAND,
					   .command = change->command } };
	struct change queued = *change;

	if (change->kind == CHANGE_EXIT)
		queued.time = MAX(change->time, change->until);
	return timeline_add_change(&pipeline->timeline, &queued, err) &&
	       (!record.type || sink_change(&pipeline->sink, &record, err));
}

static bool apply_changes(struct pipeline *pipeline, uint64_t time, struct error *err)
{
	for (const struct change *due; (due = timeline_take_change(&pipeline->timeline, time));) {
		if ((pipeline->sink.has_causes &&
		     !cause_book_follow(&pipeline->causes, &pipeline->tasks, due)) ||
		    !tasks_apply(&pipeline->tasks, due))
			return fail_memory(err);
		if (pipeline->ledger.sink &&
		    !ledger_follow_change(&pipeline->ledger, &pipeline->tasks, due, err))
			return false;
	}
	return true;
}

/* What the host shows holds from now on. Samples until then get unknown frames, not wrong ones. */
static struct thread *find_thread(struct pipeline *pipeline, uint32_t pid, uint32_t tid,
				  struct error *err)
{
	struct thread *thread = tasks_thread(&pipeline->tasks, pid, tid);
	const struct host *host = &pipeline->objects.host;

	if (!thread) {
		error_set_memory(err);
	} else if (thread->process->needs_rescan && host->rescan) {
		if (!host->rescan(host->context, pid, tid, err))
			return NULL;
		thread->process->needs_rescan = false;
		thread->process->rescanned_at = monotonic_ns();
	}
	return thread;
}

bool pipeline_adopt(struct pipeline *pipeline, uint32_t pid, uint32_t tid, struct error *err)
{
	return find_thread(pipeline, pid, tid, err);
}

/* Until execve returns there is no program to have frames, only the registers of the last one. */
static void notice_program(struct process *process, const struct capture *capture)
{
	const struct unwind_state *user = &capture->user;

	if (!capture_has_user_frames(capture))
		return;
	if (!capture->in_kernel ||
	    (!user->arch && ranges_find(&process->regions, capture->user_chain.at[0])) ||
	    (user->arch && user->stack_size &&
	     ranges_find(&process->regions, user->registers.value[user->arch->pc])))
		process->is_between_programs = false;
}

/* There must be room for it. */
static inline bool add_frame(struct pipeline *pipeline, struct kept_stack *stack,
			     struct object *object, uint64_t offset, bool exact, struct error *err)
{
	struct frame *frame = &stack->frames.at[stack->frames.len++];

	*frame = (struct frame){ .offset = offset,
				 .object = object ? object->record.id : NO_OBJECT,
				 .exact = exact };
	return !object || sink_note_frame(&pipeline->sink, object, frame, err);
}

/* Unlike the walk, this defines objects and names in the trace, and so must be done in order. */
static bool resolve(struct pipeline *pipeline, const struct capture *capture,
		    struct process *process, struct kept_stack *stack, struct error *err)
{
	const struct host *host = &pipeline->objects.host;
	struct walked_frames *user = &pipeline->unwinder.frames;
	struct addresses kernel = capture_kernel_frames(capture);

	for (struct runtime_instance *each = process->instances; each; each = each->next)
		if (!each->runtime->ops->rewrite(each, capture, user, &stack->end, err))
			return false;
	stack->frames.len = 0;
	if (!vec_reserve(&stack->frames, user->len + kernel.len + 1))
		return fail_memory(err);
	for (size_t i = user->len; i--;)
		if (!add_frame(pipeline, stack, user->at[i].owner, user->at[i].offset,
			       user->at[i].exact, err))
			return false;
	for (size_t i = kernel.len; i--;) {
		struct object *object =
			host->kernel_object(host->context, kernel.at[i], capture->time, err);

		if (!object || !add_frame(pipeline, stack, object,
					  kernel.at[i] - object->record.base, !i, err))
			return false;
	}
	return true;
}

/* Gives the capture's thread, or NULL on failure. */
static struct thread *unwind(struct pipeline *pipeline, const struct capture *capture,
			     struct kept_stack *stack, struct error *err)
{
	const struct host *host = &pipeline->objects.host;
	struct thread *thread = apply_changes(pipeline, capture->time, err) ?
					find_thread(pipeline, capture->pid, capture->tid, err) :
					NULL;

	if (!thread)
		return NULL;
	if (thread->process->review_at && host->review &&
	    !host->review(host->context, thread, capture->time, capture->ip, err))
		return NULL;
	if (thread->process->is_between_programs)
		notice_program(thread->process, capture);
	return unwinder_walk(&pipeline->unwinder, capture, thread->process, &stack->end, err) &&
			       resolve(pipeline, capture, thread->process, stack, err) ?
		       thread :
		       NULL;
}

static bool restate_stack(struct sink *sink, struct stack_record stack, struct error *err)
{
	for (size_t i = 0; i < stack.depth; i++)
		if (!sink_restate_frame(sink, &stack.frames[i], err))
			return false;
	return true;
}

static bool put_wait(struct pipeline *pipeline, const struct wait_cause *cause,
		     struct sample sample, struct error *err)
{
	struct sink *sink = &pipeline->sink;
	struct waker_record waker;
	struct lock_record lock;

	if (!cause_book_complete(&pipeline->causes, &pipeline->tasks, cause, &sample, &waker,
				 &lock))
		return fail_memory(err);
	return restate_stack(sink, waker.stack, err) && restate_stack(sink, lock.stack, err) &&
	       (!lock.object ||
		sink_note_file(sink, pipeline->objects.all.at[lock.object - 1], err)) &&
	       sink_sample(sink, &sample, err);
}

/* Only an allocation has an `operation`. */
static bool put_sample(struct pipeline *pipeline, const struct capture *capture,
		       struct thread_names names, const struct kept_stack *stack,
		       const struct heap_operation *operation, struct error *err)
{
	struct thread_record who = { .pid = capture->pid,
				     .tid = capture->tid,
				     .comm = names.comm,
				     .run = pipeline->sink.run.run,
				     .command = names.command };
	struct sample sample = { .time = capture->time,
				 .weight = capture->weight,
				 .event = capture->event,
				 .cpu = capture->cpu,
				 .attributes = capture->attributes,
				 .thread = &who,
				 .frames = stack->frames.at,
				 .depth = stack->frames.len,
				 .end = stack->end };

	if (operation)
		return ledger_apply(&pipeline->ledger, capture->time, operation, &sample, err);
	/* A wait's stack that was kept may be borrowed from another. */
	if (pipeline->sink.has_causes && (stack == &pipeline->stack || !capture_is_wait(capture)) &&
	    !cause_book_note(&pipeline->causes, &sample))
		return fail_memory(err);
	return capture->cause ? put_wait(pipeline, capture->cause, sample, err) :
				sink_sample(&pipeline->sink, &sample, err);
}

static bool write_sample(struct pipeline *pipeline, const struct capture *capture,
			 struct error *err)
{
	const struct thread *thread;

	if (pipeline->sink.is_full)
		return true;
	thread = unwind(pipeline, capture, &pipeline->stack, err);
	return thread &&
	       put_sample(pipeline, capture, thread_names(thread), &pipeline->stack, NULL, err);
}

static bool take_operation(struct pipeline *pipeline, const struct deferred_event *due,
			   struct error *err)
{
	const struct thread *thread;

	if (!due->capture || pipeline->timeline.is_off || pipeline->sink.is_full)
		return apply_changes(pipeline, due->time, err) &&
		       ledger_apply(&pipeline->ledger, due->time, &due->heap, NULL, err);
	thread = unwind(pipeline, due->capture, &pipeline->stack, err);
	return thread && put_sample(pipeline, due->capture, thread_names(thread), &pipeline->stack,
				    &due->heap, err);
}

static bool write_mark(struct sink *sink, uint64_t time, const struct deferred_mark *mark,
		       struct error *err)
{
	struct mark_batch *batch =
		sink_begin_marks(sink, sizeof(struct mark_head) + mark->body.left, err);
	bool is_sound = batch && batch_put(batch, mark->event, mark->types, time, mark->body);

	return batch && sink_end_marks(sink, &mark->thread, err) &&
	       sink_loss(sink, time,
			 (struct loss_record){ .kind = LOSS_MARKER_MEMORY, .count = !is_sound },
			 err);
}

/* A sampler may go on for a while in a process that another has taken, and perf events for good. */
static bool is_superseded(const struct pipeline *pipeline, const struct capture *capture)
{
	enum sampler sampler = capture->attributes.values[ATTRIBUTE_SAMPLER];
	const struct process *process =
		sampler ? map_get_pointer(&pipeline->tasks.processes, capture->pid, 0) : NULL;

	return process && process->sampler && process->sampler != sampler;
}

static bool take_sample(struct pipeline *pipeline, const struct capture *capture, struct error *err)
{
	struct record_totals *totals = &pipeline->sink.totals;

	if (pipeline->timeline.is_off || pipeline->sink.is_full || is_superseded(pipeline, capture))
		return true;
	++*(capture_is_wait(capture) ? &totals->waits : &totals->samples);
	return write_sample(pipeline, capture, err);
}

static bool take_due(struct pipeline *pipeline, const struct deferred_event *due, struct error *err)
{
	if (due->heap.action)
		return take_operation(pipeline, due, err);
	if (due->mark)
		return write_mark(&pipeline->sink, due->time, due->mark, err);
	return (due->is_sample ? take_sample : write_sample)(pipeline, due->capture, err);
}

/* Acts on all that came early and is due by that time. */
static bool catch_up(struct pipeline *pipeline, uint64_t time, struct error *err)
{
	while (timeline_has_deferred(&pipeline->timeline)) {
		AUTO(deferred_event_free) struct deferred_event due = {};

		if (!timeline_take_deferred(&pipeline->timeline, time, &due, err))
			return false;
		if (deferred_is_trigger(&due))
			break;
		if (!take_due(pipeline, &due, err))
			return false;
	}
	return apply_changes(pipeline, time, err);
}

bool pipeline_sample(struct pipeline *pipeline, const struct capture *capture, struct error *err)
{
	return catch_up(pipeline, capture->time, err) && take_sample(pipeline, capture, err);
}

bool pipeline_defer_sample(struct pipeline *pipeline, struct capture *capture, struct error *err)
{
	struct deferred_event event = { .time = capture->time,
					.capture = capture,
					.is_sample = true };

	return timeline_defer(&pipeline->timeline, event, err);
}

bool pipeline_admit(struct pipeline *pipeline, const struct capture *capture, unsigned trigger,
		    struct thread_record *thread, struct error *err)
{
	const struct thread *task;

	*thread = (struct thread_record){ .pid = capture->pid,
					  .tid = capture->tid,
					  .run = pipeline->sink.run.run };
	if (!catch_up(pipeline, capture->time, err))
		return false;
	if (trigger)
		timeline_switch(&pipeline->timeline, capture->time, trigger == MARK_STARTS);
	else if (pipeline->timeline.is_off)
		return true;
	task = tasks_thread(&pipeline->tasks, capture->pid, capture->tid);
	if (!task)
		return fail_memory(err);
	thread->comm = task->comm;
	return !capture->has_stack || write_sample(pipeline, capture, err);
}

bool pipeline_unwind(struct pipeline *pipeline, const struct capture *capture,
		     struct kept_stack *stack, struct error *err)
{
	return catch_up(pipeline, capture->time, err) && unwind(pipeline, capture, stack, err);
}

bool pipeline_reach(struct pipeline *pipeline, uint64_t time, uint64_t *recorded, struct error *err)
{
	if (!catch_up(pipeline, time, err))
		return false;
	*recorded = timeline_recorded_time(&pipeline->timeline, time);
	return true;
}

bool pipeline_put(struct pipeline *pipeline, const struct capture *who, struct thread_names names,
		  const struct kept_stack *stack, struct error *err)
{
	struct record_totals *totals = &pipeline->sink.totals;

	if (pipeline->sink.is_full)
		return true;
	++*(capture_is_wait(who) ? &totals->waits : &totals->samples);
	return restate_stack(&pipeline->sink, kept_stack_record(stack), err) &&
	       put_sample(pipeline, who, names, stack, NULL, err);
}

bool pipeline_interval(struct pipeline *pipeline, const struct capture *who,
		       const struct kept_stack *stack, struct error *err)
{
	const struct thread *thread = tasks_thread(&pipeline->tasks, who->pid, who->tid);

	return thread ? pipeline_put(pipeline, who, thread_names(thread), stack, err) :
			fail_memory(err);
}

bool pipeline_record(struct pipeline *pipeline, const struct record *record, struct error *err)
{
	if (record->type == RECORD_RUN_END) {
		if (!catch_up(pipeline, UINT64_MAX, err))
			return false;
		tasks_clear(&pipeline->tasks);
		ledger_clear(&pipeline->ledger);
		cause_book_clear(&pipeline->causes);
	}
	return sink_record(&pipeline->sink, record, err);
}

bool pipeline_stream(struct pipeline *pipeline, uint32_t id, const char *source, struct error *err)
{
	struct record record = { .type = RECORD_STREAM,
				 .stream = { .id = id,
					     .source = source,
					     .big_endian = BYTE_ORDER == BIG_ENDIAN,
					     .pointer_size = sizeof(void *),
					     .long_size = sizeof(long) } };

	return pipeline_record(pipeline, &record, err);
}

bool pipeline_advance(struct pipeline *pipeline, uint64_t time, struct error *err)
{
	if (!catch_up(pipeline, time, err))
		return false;
	timeline_drop_taken(&pipeline->timeline);
	return sink_advance(&pipeline->sink, time, err);
}

bool pipeline_restate(struct pipeline *pipeline, struct error *err)
{
	bool is_due = pipeline->sink.is_restarted && pipeline->ledger.sink;

	pipeline->sink.is_restarted = false;
	if (!is_due)
		return true;
	if (!ledger_restate(&pipeline->ledger, err) || !writer_flush(pipeline->sink.writer, err))
		return false;
	pipeline->sink.restated_size = writer_size(pipeline->sink.writer);
	return true;
}

int pipeline_patience_ms(const struct pipeline *pipeline)
{
	for (struct runtime *each = pipeline->objects.runtimes; each; each = each->next)
		if (pipeline->sink.time < each->eager_until)
			return EAGER_MS;
	return pipeline->sink.time < pipeline->new_object_at + EAGER_NS ? EAGER_MS : PATIENT_MS;
}
